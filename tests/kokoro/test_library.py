"""Where Kokoro's voices come from. No test here runs the model, so a few bytes stand in for it."""

import contextlib

import numpy as np
import pytest
from huggingface_hub import constants, hf_api

from tests.support.hub import GATED, OPEN, Hub, zeroed
from voxfleet.commands.pull import pull
from voxfleet_services.checkpoint import hub as hub_client
from voxfleet_services.families.kokoro.library import MODEL, VoiceLibrary
from voxfleet_services.provisioning import doctor
from voxfleet_services.provisioning.bundling import write_bundle
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.errors import SetupError, UnavailableError

VOICES = ("af_heart", "am_adam", "bf_emma", "ef_dora", "jf_alpha")


def voice_bytes(seed):
    return np.random.default_rng(seed).standard_normal((510, 256), np.float32).tobytes()


FILES = {
    "config.json": b'{"model_type": "style_text_to_speech_2"}',
    "tokenizer.json": b"{}",
    MODEL: b"the model",
    "onnx/model_quantized.onnx": b"unwanted",
    **{f"voices/{name}.bin": voice_bytes(seed) for seed, name in enumerate(VOICES)},
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with contextlib.closing(Hub(tmp_path)) as server:
        server.files = dict(FILES)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        yield server


@pytest.fixture
def folder(tmp_path):
    for name, content in FILES.items():
        (path := tmp_path / "kokoro" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "kokoro"


@pytest.fixture
def start(tmp_path):
    return lambda source=OPEN, **settings: locate(
        ModelConfig(source=[str(source)], **settings), tmp_path / "cache"
    )


def files_of(model):
    folder = model.checkpoint.folder
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def unlist_voices(hub):
    hub.files = {name: it for name, it in FILES.items() if not name.startswith("voices/")}


def withhold_voices(hub):
    hub.withheld = "af_heart.bin"


def test_every_voice_is_listed_but_fetched_only_when_used(hub, start):
    model = start()
    assert model.card.voices == {"en": ("af_heart", "bf_emma", "am_adam"), "es": ("ef_dora",)}
    assert files_of(model) == {"config.json", "tokenizer.json", MODEL, "voices/af_heart.bin"}
    assert VoiceLibrary(model.checkpoint).read("ef_dora").tobytes() == FILES["voices/ef_dora.bin"]
    hub.requests.clear()
    assert start().card == model.card
    assert not hub.requests


@pytest.mark.parametrize("refuse", [unlist_voices, withhold_voices])
def test_refused_voices_leave_a_ready_worker_and_a_later_start_asks_again(
    hub, start, refuse, caplog
):
    refuse(hub)
    model = start()
    assert model.card.lacks_voices
    assert "has no voices" in caplog.text
    assert files_of(model) == {"config.json", "tokenizer.json"}
    assert not model.export(model.family.roles, "cpu")
    vocoder = model.family.load_vocoder(model.checkpoint, Runtime())
    vocoder.warm_up()
    with pytest.raises(UnavailableError, match="refused"):
        vocoder.fetch("af_heart", or_default=True)
    hub.files, hub.withheld = dict(FILES), None
    assert "af_heart" in start().card.voices["en"]


def test_a_start_after_a_refusal_needs_no_network(hub, start, caplog):
    unlist_voices(hub)
    card = start().card
    hub.close()
    assert start().card == card
    assert "cannot be asked" in caplog.text


def test_an_outage_is_not_taken_for_a_refusal(hub, start):
    model = start()
    hub.close()
    with pytest.raises(hub_client.UnreachableError):
        _ = model.card


OPTIONAL = {"family": "kokoro", "optional": True}


@pytest.mark.parametrize("was_interrupted", [False, True])
def test_an_optional_model_that_was_never_downloaded_starts_offline(
    hub, start, was_interrupted, caplog
):
    if was_interrupted:
        start()
    hub.close()
    model = start(**OPTIONAL)
    assert model.card.lacks_voices
    assert model.card.high_quality
    assert f"cannot download {OPEN}" in caplog.text
    model.prepare()
    model.family.load_vocoder(model.checkpoint, Runtime()).warm_up()
    settings = Settings(models={"kokoro": model.config}, cache_dir=model.checkpoint.cache_dir)
    assert "FAILED" not in {each.status for each in doctor._check_models(settings, {})}


def test_an_optional_model_is_used_if_it_can_be_had_and_a_wrong_folder_fails(hub, start, tmp_path):
    assert start(GATED, **OPTIONAL).card.lacks_voices
    assert not start(**OPTIONAL).card.lacks_voices
    hub.close()
    assert not start(**OPTIONAL).card.lacks_voices
    with pytest.raises(SetupError, match="does not exist"):
        start(tmp_path / "misspelt", **OPTIONAL)


def test_a_bundle_may_lack_an_optional_model(hub, start, tmp_path, caplog):
    config = ModelConfig(source=[GATED], **OPTIONAL)
    settings = Settings(models={"kokoro": config}, cache_dir=tmp_path / "cache")
    write_bundle(bundle := tmp_path / "bundle", settings, ())
    hub.requests.clear()
    assert start(bundle=bundle, **OPTIONAL).card.lacks_voices
    assert f"{OPEN} is not in the bundle" in caplog.text
    assert not hub.requests


def test_a_bundle_made_under_a_refusal_starts_without_voices(hub, start, tmp_path, monkeypatch):
    monkeypatch.setenv("VOXFLEET_CACHE_DIR", str(tmp_path / "cache"))
    unlist_voices(hub)
    pull([OPEN], to=tmp_path / "bundle")
    hub.requests.clear()
    assert start(bundle=tmp_path / "bundle").card.lacks_voices
    assert not hub.requests


def test_a_damaged_download_of_a_voice_is_repaired(hub, start):
    model, content = start(), FILES["voices/af_heart.bin"]
    assert model.card.voices
    (model.checkpoint.folder / "voices/af_heart.bin").write_bytes(zeroed(content))
    assert VoiceLibrary(model.checkpoint).read("af_heart").tobytes() == content


def test_a_folder_may_hold_ones_own_voices(folder, start):
    before = start(folder).card
    for name in ("my narrator", "im_mine"):
        (folder / "voices" / f"{name}.bin").write_bytes(voice_bytes(9))
    card = start(folder).card
    assert "my narrator" in card.voices["en"]
    assert card.stock_voices["it"] == {"man": "im_mine"}
    assert card.stock_voices["en"]["man"] == "am_adam"
    assert card.weights != before.weights


@pytest.mark.parametrize(
    "content", [b"", voice_bytes(0)[:-1024], b"\xff" * 510 * 1024, bytes(510 * 1024)], ids=len
)
def test_a_damaged_voice_in_a_folder_is_named(folder, start, content):
    (folder / "voices/am_adam.bin").write_bytes(content)
    model = start(folder)
    with pytest.raises(SetupError, match=r"voices/am_adam\.bin in .* is damaged"):
        model.family.fetch_voice(model.checkpoint, "am_adam")


@pytest.mark.parametrize("pattern", [MODEL, "tokenizer.json", "voices/*"])
def test_an_incomplete_folder_says_what_it_needs(folder, start, pattern):
    for path in folder.glob(pattern):
        path.unlink()
    with pytest.raises(SetupError, match=r"not a whole kokoro checkpoint: it needs .*voices/"):
        start(folder)
