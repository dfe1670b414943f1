"""Word timings and the spoken text, from the speech routes."""

import base64
import json

import numpy as np
import pytest

from tests.support.audio import RATE, decode

ROUTE = "/v1/audio/speech"
SPEECH = {"model": "tts-1", "voice": "alloy"}
TIMED = SPEECH | {"stream_format": "sse", "timestamp_granularities": ["word"]}


def events_of(response):
    lines = filter(None, response.raise_for_status().text.splitlines())
    return [json.loads(line.removeprefix("data: ")) for line in lines]


@pytest.mark.parametrize("format", ["wav", "mp3"])
def test_words_point_into_the_input_and_come_before_their_sound(fleet, format):
    text = "😀 Pay **$5**. [pause:1s] Done."
    events = events_of(
        fleet.http.post(ROUTE, json=TIMED | {"input": text, "response_format": format})
    )
    audio, words, offsets = b"", [], []
    for event in events[:-1]:
        if event["type"] == "speech.audio.words":
            assert not audio or len(decode(audio)) / RATE <= event["words"][0]["start"] + 0.001
            words, offsets = words + event["words"], offsets + event["offsets"]
        else:
            audio += base64.b64decode(event["audio"])
    assert [each["word"] for each in words] == ["Pay", "$5", "Done."]
    assert offsets == [2, 8, 25]
    assert all(each.keys() == {"word", "start", "end"} for each in words)
    assert "warnings" not in events[-1]

    loud = np.flatnonzero(abs(decode(audio)) > 0.03) / RATE
    pause = np.diff(loud).argmax()
    assert words[1]["end"] == pytest.approx(loud[pause], abs=0.2)
    assert words[2]["start"] == pytest.approx(loud[pause + 1], abs=0.1)


def test_words_that_cannot_be_sent_are_not_dropped_in_silence(fleet):
    response = fleet.speak("Hi.", timestamp_granularities=["word"])
    assert response.headers["x-voxfleet-warnings"] == "timestamp_granularities_ignored"
    body = TIMED | {"input": "Hi.", "timestamp_granularities": ["phoneme"]}
    assert "should be 'word'" in fleet.http.post(ROUTE, json=body).json()["error"]["message"]


def test_each_warning_is_in_the_header_and_in_the_last_event(fleet):
    body = TIMED | {"input": '<speak><prosody pitch="high">Hi.</prosody></speak>', "seed": 1}
    response = fleet.http.post(ROUTE, json=body)
    assert response.headers["x-voxfleet-warnings"] == "seed_ignored, ssml_ignored"
    codes = [each["code"] for each in events_of(response)[-1]["warnings"]]
    assert codes == ["seed_ignored", "ssml_ignored"]


def test_the_spoken_text_follows_the_speech_routes_fields(fleet):
    def post(text, **fields):
        return fleet.http.post(f"{ROUTE}/normalize", json=SPEECH | {"input": text} | fields)

    assert post("It costs **$5** today.").json() == {"text": "It costs five dollars today."}
    as_written = post("SQL is $5.", normalize=False, lexicon={"SQL": "sequel"}, seed=1)
    assert as_written.json()["text"] == "sequel is $5."
    assert [each["code"] for each in as_written.json()["warnings"]] == ["seed_ignored"]
    assert as_written.headers["x-voxfleet-warnings"] == "seed_ignored"
    refusals = [post("a" * 100_001), post("?!"), post("Hi.", voice="nobody")]
    assert [each.json()["error"]["param"] for each in refusals] == ["input", "input", "voice"]
