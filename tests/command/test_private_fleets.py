"""Which models a command starts when no fleet is running."""

import pytest

from tests.support.parakeet import random_parakeet
from voxfleet.fleets import choose_fleet
from voxfleet_shared.config import Settings
from voxfleet_shared.messages import Capability

TRANSCRIPTION, TRANSLATION = Capability.TRANSCRIPTION, Capability.TRANSLATION


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    random_parakeet(folder / "english")
    models = {
        "parakeet": {"family": "parakeet", "source": str(folder / "english")},
        "chat": {"family": "text", "source": "./never-read"},
        "whisper": {"family": "whisper", "source": "openai/whisper-tiny"},
        "voices": {"family": "speaker", "source": "resemblyzer"},
    }
    models["parakeet"]["dtype"] = "float32"  # Which needs no export.
    return Settings(models=models, data_dir=folder / "data", port=0)


@pytest.mark.parametrize(
    ("model", "capability", "languages", "expected"),
    [
        ("whisper-1", TRANSCRIPTION, ["auto"], ["parakeet", "whisper"]),
        ("whisper-1", TRANSCRIPTION, ["en-GB", "zh"], ["parakeet", "whisper"]),
        ("whisper-1", TRANSCRIPTION, ["Chinese"], ["whisper"]),
        ("whisper-1", Capability.DIARIZATION, [], ["parakeet", "whisper", "voices"]),
        ("parakeet", TRANSLATION, [], ["whisper"]),
        ("openai/whisper-tiny", TRANSCRIPTION, [], ["whisper"]),
        ("Systran/faster-whisper-tiny", TRANSCRIPTION, [], ["whisper"]),
    ],
)
def test_only_the_models_that_the_request_may_use(settings, model, capability, languages, expected):
    fleet = choose_fleet(None, settings, True, model, capability, languages=languages)
    assert (list(fleet.location.settings.models), fleet.model) == (expected, expected[0])


def test_only_a_fallback_stays_on_demand(settings):
    models = {k: it.model_copy(update={"load": "on-demand"}) for k, it in settings.models.items()}
    settings = settings.model_copy(update={"models": models})
    fleet = choose_fleet(None, settings, True, "whisper-1", Capability.DIARIZATION)
    started = fleet.location.settings.models
    assert {name: it.on_demand for name, it in started.items()} == {
        "parakeet": False,
        "whisper": True,
        "voices": False,
    }


def test_a_folder_wins_over_another_servers_name_for_a_model(settings, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny").symlink_to(tiny.checkpoint.folder)
    assert choose_fleet(None, settings, True, "tiny", TRANSCRIPTION).model != "whisper"
