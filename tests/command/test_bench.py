import json

import pytest

from tests.support.audio import RATE, speak

pytestmark = pytest.mark.commands

ONCE = "--duration", 0, "--warm-up", 0


@pytest.fixture
def bench(voxfleet, fleet):
    def run(*arguments):
        result = voxfleet("bench", *arguments, *ONCE, "--url", fleet.url, "--json")
        assert result.returncode == 0, result.stderr + result.stdout
        return json.loads(result.stdout)["levels"]

    return run


def produced(level):
    return level["units_per_second"] * level["seconds"]


def test_one_file_is_never_found_in_the_cache(bench, fleet):
    hits = fleet.metric("voxfleet_embedding_lookups_total", result="hit")
    one, two = bench("transcription", "speech.wav", "-n", "1,2")
    assert (one["answered"], two["answered"]) == (1, 2)
    assert produced(two) == pytest.approx(2 * len(speak()) / RATE, abs=0.01)
    assert {"upload", "encoder", "decoder", "total"} <= two["steps_ms"].keys()
    assert fleet.metric("voxfleet_embedding_lookups_total", result="hit") == hits


def test_speech_at_a_rate(voxfleet, fleet):
    result = voxfleet("bench", "speech", "--text", "Hi.", "--rate", 5, *ONCE, "--url", fleet.url)
    assert result.returncode == 0
    assert "audio seconds/s" in result.stdout
    assert "vocoder" in result.stdout


def test_chat_counts_tokens(bench):
    [level] = bench("chat", "-n", 2, "--max-tokens", 3)
    assert 2 <= round(produced(level)) <= 6
    assert 0 < level["first_output_ms"]["max"] <= level["latency_ms"]["max"]


def test_a_call_is_timed_from_the_end_of_speech(bench):
    [level] = bench("call", "-n", 1, "--max-tokens", 3)
    assert level["first_output_ms"]["max"] >= level["steps_ms"]["turn_end"] - 50 > 0
    assert level["first_output_ms"]["max"] < produced(level) * 1000 - 1000
