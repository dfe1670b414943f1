import os
import shutil
from pathlib import Path

import pytest

from tests.support.bundles import contents, models_in, sources_in
from tests.support.campplus import SEGMENTATION
from tests.support.hub import zeroed
from voxfleet.commands.pull import pull
from voxfleet.fleets import choose_fleet
from voxfleet_services.provisioning.bundling import STAGING, staging_bundle
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Capability

WEIGHTS = "models/words/model.safetensors"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (WEIGHTS, os.unlink, f"damaged.*cannot read {WEIGHTS}: No such file"),
        (WEIGHTS, lambda path: os.truncate(path, 10), f"damaged.*{WEIGHTS} has 10 bytes"),
        ("voxfleet.manifest.json", lambda path: os.truncate(path, 10), "not a whole bundle.*JSON"),
    ],
)
def test_damage_is_named_and_another_pull_repairs_it(bundled, chat, name, damage, message):
    bundle = bundled(chat)
    whole = contents(bundle)
    damage(bundle / name)
    with pytest.raises(SetupError, match=message):
        models_in(bundle)
    assert contents(bundled(chat)) == whole


def test_a_copy_without_its_manifest_is_not_a_bundle(bundled, chat):
    bundle = bundled(chat)
    (bundle / "voxfleet.manifest.json").unlink()
    with pytest.raises(SetupError, match=r"not a whole bundle.*No such file"):
        models_in(bundle)


def test_a_pull_from_a_bundle_checks_every_byte(bundled, chat, tmp_path):
    bundle = bundled(chat)
    pull(config=bundle / "voxfleet.yaml")
    (bundle / WEIGHTS).write_bytes((bundle / WEIGHTS).read_bytes()[:-4] + b"flip")
    with pytest.raises(SetupError, match=f"{WEIGHTS} does not have the SHA-256"):
        pull(config=bundle / "voxfleet.yaml")
    with pytest.raises(SetupError, match=f"{WEIGHTS} is damaged"):
        pull(config=bundle / "voxfleet.yaml", to=tmp_path / "copy")


@pytest.mark.parametrize("pattern", ["models/*/pretrained.pt", "derived/*/model.safetensors"])
def test_a_start_refuses_a_file_that_changed_but_kept_its_size(bundled, pattern):
    bundle = bundled({"speaker": {"source": "resemblyzer"}})

    def start():
        model = models_in(bundle)["speaker"]
        model.family.load_tower(model.checkpoint, Runtime())

    start()
    [path] = bundle.glob(pattern)
    path.write_bytes(zeroed(path.read_bytes()))
    with pytest.raises(SetupError, match=f"{path.name} is damaged.*copy or pull the bundle again"):
        start()


def test_a_bundle_holds_the_segmentation_model(bundled):
    bundle = bundled({"speaker": {"source": "resemblyzer", "segmentation_source": SEGMENTATION}})
    part = models_in(bundle)["speaker"].checkpoint.parts["segmentation"]
    assert [path.is_relative_to(bundle) for path in part.weight_files()] == [True]


def test_a_bundle_can_be_pulled_onto_itself(bundled, chat):
    bundle = bundled(chat)
    whole = contents(bundle)
    pull(config=bundle / "voxfleet.yaml", to=bundle)
    assert contents(bundle) == whole


def test_another_pull_replaces_the_models_and_leaves_other_files(bundled, chat, tmp_path):
    (bundled(chat) / "NOTES").write_text("mine")
    bundle = bundled({"chat": {"source": str((tmp_path / "words").rename(tmp_path / "newer"))}})
    assert list(sources_in(bundle)) == ["./models/newer"]
    assert not (bundle / "models" / "words").exists()
    assert (bundle / "NOTES").read_text() == "mine"


@pytest.mark.parametrize("name", ["voxfleet.yaml", "models/mine.bin"])
def test_a_foreign_folder_is_refused_and_untouched(bundled, chat, tmp_path, name):
    (tmp_path / "bundle" / name).parent.mkdir(parents=True)
    (tmp_path / "bundle" / name).write_text("mine")
    with pytest.raises(SetupError, match="is not a bundle, and holds"):
        bundled(chat)
    assert contents(tmp_path / "bundle") == {name: b"mine"}


def test_a_file_is_refused_as_the_destination(bundled, chat, tmp_path):
    (tmp_path / "bundle").touch()
    with pytest.raises(SetupError, match="cannot write a bundle to"):
        bundled(chat)


def test_a_failed_pull_leaves_the_earlier_bundle(bundled, chat, tmp_path):
    whole = contents(bundled(chat))
    os.truncate(tmp_path / "words" / "model.safetensors", 10)
    with pytest.raises(SetupError, match=r"cannot read model\.safetensors"):
        bundled(chat)
    assert contents(tmp_path / "bundle") == whole
    assert not (tmp_path / "bundle" / STAGING).exists()


@pytest.mark.parametrize("last", ["models", "voxfleet.manifest.json", "voxfleet.yaml"])
def test_a_pull_that_stops_while_publishing_leaves_nothing_to_start_from(
    bundled, chat, monkeypatch, last
):
    bundle = bundled(chat)
    whole, rename = contents(bundle), Path.rename

    def interrupted(path, target):
        if target == bundle / last:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Path, "rename", interrupted)
        bundled(chat)
    assert not (bundle / "voxfleet.yaml").exists()
    assert contents(bundled(chat)) == whole


def test_one_pull_writes_at_a_time(bundled, chat, tmp_path):
    with (
        staging_bundle(tmp_path / "bundle"),
        pytest.raises(SetupError, match="another pull is writing"),
    ):
        bundled(chat)


def test_any_config_can_take_its_models_from_a_bundle_and_never_asks_the_hub(
    bundled, tmp_path, monkeypatch
):
    shutil.move(bundled({"speaker": {"source": "resemblyzer"}}), tmp_path / "moved")
    monkeypatch.setenv("VOXFLEET_BUNDLE", str(tmp_path / "moved"))
    (tmp_path / "own.yaml").write_text(
        "models: {held: {source: [owner/other, resemblyzer]}, not: {source: openai/whisper-tiny}}"
    )
    models = load_settings(config=tmp_path / "own.yaml").models

    assert locate(models["held"], tmp_path).checkpoint.folder.is_relative_to(tmp_path / "moved")
    with pytest.raises(SetupError, match=r"tiny is not in the bundle .*, which holds resemblyzer"):
        locate(models["not"], tmp_path)


def test_a_commands_own_fleet_keeps_to_the_bundle(bundled, chat, tmp_path):
    settings = load_settings(config=bundled(chat) / "voxfleet.yaml", data_dir=tmp_path / "data")
    with pytest.raises(SetupError, match="openai/whisper-tiny is not in the bundle"):
        choose_fleet(None, settings, True, "openai/whisper-tiny", Capability.TRANSCRIPTION)
