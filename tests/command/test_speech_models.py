"""Piper and Kokoro in one fleet. Piper's other languages are configs over its English weights."""

import json
import re

import pytest

from tests.support import jobs
from tests.support.fleets import compact_fleet
from tests.support.kokoro import kokoro_folder
from tests.support.speech import seconds
from tests.support.voices import SOURCE
from voxfleet.fleets import choose_fleet
from voxfleet_services.families.piper.library import VoiceLibrary
from voxfleet_services.provisioning.sources import fetch_models, locate, wanted_voices
from voxfleet_shared.aliases import STOCK_VOICES
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Capability

pytestmark = pytest.mark.commands

HEADER = "x-voxfleet-warnings"
GERMAN, FRENCH = "Wo ist denn hier der Bahnhof?", "Nous partons dans une heure."
MIXED = f"The Greek word λόγος means word, and 단어 does too.\n\n{GERMAN}\n\n{FRENCH}"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("piper")
    library = VoiceLibrary(locate(ModelConfig(source=[SOURCE]), Settings().cache_dir).checkpoint)
    weights = library.fetch(library.default)
    config = json.loads(weights.with_suffix(".onnx.json").read_bytes())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    for language in ("de", "el", "en"):
        own = {"language": {"family": language}, "espeak": {"voice": language}}
        (folder / f"{language}.onnx").symlink_to(weights)
        (folder / f"{language}.onnx.json").write_text(json.dumps(config | own))
    return {
        "piper": {"family": "piper", "source": str(folder)},
        "kokoro": {"family": "kokoro", "source": str(kokoro_folder())},
    }


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, models):
    config = {"models": models, "voices": {"duo": "af_bella(2)+af_sky(1)"}}
    with compact_fleet(tmp_path_factory.mktemp("fleet"), config, ["vocoder"]) as running:
        yield running


def audio(fleet, text, voice="alloy", model="tts-1-hd", **options):
    response = fleet.speak(text, voice, model, stream=False, **options)
    assert HEADER not in response.headers
    return response.content


def test_each_alias_and_language_gets_its_model(fleet):
    assert audio(fleet, "Hello.") == audio(fleet, "Hello.", "af_heart", "kokoro")
    assert audio(fleet, "Hello.", model="tts-1") == audio(fleet, "Hello.", "en", "piper")
    assert audio(fleet, FRENCH) == audio(fleet, FRENCH, "ff_siwis")
    assert audio(fleet, GERMAN) == audio(fleet, GERMAN, "de")
    assert audio(fleet, "Hi.", "duo", "tts-1") == audio(fleet, "Hi.", "af_bella(4)+af_sky(2)")
    assert len({audio(fleet, "Hi.", name) for name in STOCK_VOICES}) == 13
    assert fleet.speak(GERMAN, "af_bella").headers[HEADER] == "language_mismatch"
    listed = fleet.http.get("/v1/audio/voices").json()["data"]
    assert {"id": "ff_siwis", "model": "kokoro", "language": "fr"}.items() <= next(
        voice for voice in listed if voice["id"] == "ff_siwis"
    ).items()


@pytest.mark.parametrize("speed", [0.5, 1.2, 3])
def test_kokoro_speaks_at_the_requested_speed(fleet, speed):
    text = "The train to the coast is running twenty minutes late."
    usual, changed = (seconds(fleet.speak(text, model="kokoro", speed=it)) for it in (1, speed))
    assert changed * speed == pytest.approx(usual, rel=0.05)


def test_a_text_in_five_languages_is_read_and_timed_but_for_one_word(fleet):
    options = {"stream_format": "sse", "timestamp_granularities": ["word"]}
    response = fleet.speak(MIXED, model="tts-1-hd", **options)
    assert response.headers[HEADER] == "text_skipped"
    events = [json.loads(data) for data in re.findall("data: (.*)", response.text)]
    words = [word for event in events for word in event.get("words", ())]
    assert [word["word"] for word in words] == MIXED.replace("단어", "").split()
    times = [word[edge] for word in words for edge in ("start", "end")]
    assert times == sorted(times)
    assert 0 < events[-1]["usage"]["output_tokens"] / 25 - times[-1] < 0.6

    job = jobs.accepted(jobs.submit_speech(fleet, MIXED, model="tts-1-hd"))
    assert jobs.result(fleet, job).headers[HEADER] == "text_skipped"


@pytest.mark.parametrize(
    ("model", "voice", "defaults", "started", "asked"),
    [
        ("tts-1-hd", "alloy", {}, ["piper", "kokoro"], "tts-1-hd"),
        ("tts-1", "de", {}, ["piper"], "tts-1"),
        ("tts-1", "af_bella+af_sky", {}, ["piper", "kokoro"], "tts-1"),
        ("tts-1-hd", "alloy", {"speech": "piper"}, ["piper"], "tts-1"),
        ("kokoro", "alloy", {}, ["kokoro"], "kokoro"),
    ],
)
def test_a_private_fleet_has_what_the_request_may_use(
    models, tmp_path, model, voice, defaults, started, asked
):
    models = {name: config | {"load": "on-demand"} for name, config in models.items()}
    settings = Settings(models=models, defaults=defaults, data_dir=tmp_path, port=0)
    target = choose_fleet(None, settings, True, model, Capability.SPEECH, voice=voice)
    assert (list(target.location.settings.models), target.model) == (started, asked)
    assert not any(each.on_demand for each in target.location.settings.models.values())


def test_pulling_a_blend_pulls_its_parts(models):
    located = fetch_models(Settings(models=models), ["af_bella(2)+af_sky"]).values()
    wanted = wanted_voices(located, ["af_bella(2)+af_sky", "Me (old)"])
    assert wanted == {"af_bella", "af_sky", "Me (old)"}
    with pytest.raises(SetupError, match=r"has the voice 'af_bella\+nobody'"):
        fetch_models(Settings(models=models), ["af_bella+nobody"])
