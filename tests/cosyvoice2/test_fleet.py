"""CosyVoice2 through HTTP. The tiny checkpoint makes noise, so lengths and repeats are checked."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from tests.support import reference
from tests.support.fleets import compact_fleet
from tests.support.needs import references
from tests.support.processes import wait_until
from tests.support.speech import enrol, samples

pytestmark = pytest.mark.survival

SAMPLES_PER_TOKEN = 960


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    model = {
        "source": str(references("cosyvoice2") / "checkpoint"),
        "dtype": "float32",
        "roles": {"vocoder": {"batch_size": 4}},
    }
    config = {"models": {"cosy": model}, "voices": {"nova": "Me"}, "bus": {"lease_s": 1.2}}
    roles = ["speech-tokens", "vocoder"]
    with compact_fleet(tmp_path_factory.mktemp("cosy"), config, roles) as running:
        yield running


@pytest.fixture(scope="module")
def voice(fleet):
    transcript = reference.cases("cosyvoice2")["voice"]["transcript"]
    return enrol(fleet, references("cosyvoice2") / "reference.wav", transcript=transcript)


def case(name):
    return reference.cases("cosyvoice2")["lm"][name]


def length_of(name):
    return len([token for token in case(name)["greedy_tokens"] if token < 6561]) * SAMPLES_PER_TOKEN


@pytest.mark.parametrize("stream", [True, False])
def test_a_cloned_voice_says_the_memorised_text_chunk_and_a_seed_repeats_it(fleet, voice, stream):
    def speak(name):
        return fleet.speak(case("zero_shot")["text"], name, stream=stream, seed=3)

    first = speak({"id": voice.id})
    assert len(samples(first)) == length_of("zero_shot")
    assert "x-voxfleet-warnings" not in first.headers
    assert speak("nova").content == first.content


def test_words_are_estimated_and_the_caller_is_told(fleet, voice):
    text, timed = case("zero_shot")["text"], {"timestamp_granularities": ["word"]}
    response = fleet.speak(text, voice.id, seed=3, stream_format="sse", **timed)
    lines = filter(None, response.text.splitlines())
    *events, done = (json.loads(line.removeprefix("data: ")) for line in lines)
    words = [word for event in events for word in event.get("words", ())]
    assert "".join(each["word"] for each in words) == text.replace(" ", "")
    assert 0 <= words[0]["start"] < words[-1]["end"] <= length_of("zero_shot") / 24_000
    assert [each["code"] for each in done["warnings"]] == ["words_estimated"]
    assert response.headers["x-voxfleet-warnings"] == "words_estimated"


def test_concurrent_requests_give_the_same_audio_as_alone(fleet, voice):
    def speak(seed):
        text = case("cross_lingual")["text"]
        return samples(fleet.speak(text, voice.id, stream=seed == 0, seed=seed))

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(speak, range(3)))
    allowed = reference.cases("cosyvoice2")["tolerance"]["token2wav"]["allow"]
    for seed, audio in enumerate(together):
        np.testing.assert_allclose(audio, speak(seed), 0, allowed, strict=True)


def test_instructions_reach_the_model(fleet, voice):
    given = case("instruct")
    instructions = given["prompt_text"].removesuffix("<|endofprompt|>")
    response = fleet.speak(given["text"], voice.id, instructions=instructions, stream=False, seed=3)
    assert len(samples(response)) == length_of("instruct")


def test_a_starter_voice_speaks_and_refuses_a_script_it_cannot_read(fleet):
    assert samples(fleet.speak("Hi", "ash", stream=False, seed=3)).any()
    with pytest.raises(openai.BadRequestError, match="cannot read Cyrillic"):
        fleet.speak("Привет", "ash")


def test_a_voice_outlives_everything_and_another_vocoder_takes_over_mid_reply(fleet, voice):
    text = case("zero_shot")["text"]
    unbroken = fleet.speak(text, voice.id, seed=5).content
    fleet.processes.pop("gateway").close()
    fleet.redis.client.flushall()
    fleet.start_gateway()

    vocoder = fleet.processes["vocoder-1"].popen
    body = {"model": "cosy", "voice": voice.id, "input": text, "response_format": "pcm", "seed": 5}
    with fleet.http.stream("POST", "/v1/audio/speech", json=body) as response:
        parts = response.iter_bytes()
        begun = next(parts)
        vocoder.kill()
        assert wait_until(lambda: fleet.tasks("running") or fleet.tasks("waiting"))
        fleet.start("another", "worker", "vocoder")
        assert begun + b"".join(parts) == unbroken
