import shutil
from pathlib import Path

import pytest

from voxfleet_services import hub
from voxfleet_services.runtime import Runtime
from voxfleet_services.sources import locate
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.errors import InvalidRequestError, UnavailableError

DEFAULT = "en_US-ljspeech-medium"


@pytest.fixture(scope="module")
def piper():
    return locate(ModelConfig(source=["rhasspy/piper-voices"]), Settings().cache_dir)


def test_only_the_voices_in_use_are_downloaded_and_a_stock_name_survives_an_outage(
    piper, monkeypatch
):
    piper.family.prepare(piper.checkpoint)
    asked = []

    def unreachable(source, snapshot, name):
        asked.append(Path(name).name)
        raise hub.UnreachableError("no network")

    monkeypatch.setattr(hub, "add_file", unreachable)
    vocoder = piper.family.load_vocoder(piper.checkpoint, Runtime())
    assert not asked
    assert [vocoder.fetch("de_DE-mls-medium", or_default=True) for _ in range(2)] == [DEFAULT] * 2
    assert asked == ["de_DE-mls-medium.onnx.json"]
    with pytest.raises(
        UnavailableError, match="Cannot get the voice 'de_DE-mls-medium': no network"
    ):
        vocoder.fetch("de_DE-mls-medium", or_default=False)
    with pytest.raises(InvalidRequestError, match="unknown voice"):
        vocoder.fetch(f"../{DEFAULT}", or_default=True)


def test_a_folder_of_voices_serves_every_stock_name(piper, tmp_path):
    piper.family.prepare(piper.checkpoint)
    for path in piper.checkpoint.folder.rglob(f"{DEFAULT}.onnx*"):
        shutil.copy(path, tmp_path / path.name.replace(DEFAULT, "my voice"))
    model = locate(ModelConfig(source=[str(tmp_path)]), tmp_path)
    assert model.card.voices == {"en": ("my voice",)}
    assert set(model.card.stock_voices.values()) == {"my voice"}
    assert (
        model.family.load_vocoder(model.checkpoint, Runtime()).say("Hi.", "my voice").samples.any()
    )
