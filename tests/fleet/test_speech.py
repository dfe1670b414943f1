import base64
import io
import json
import re
import wave

import numpy as np
import openai
import pytest

from tests.support.audio import SENTENCE
from tests.support.speech import RATE, holds, samples, says, seconds
from voxfleet_shared.aliases import STOCK_VOICES

ROUTE = "/v1/audio/speech"
TWO = "Good morning, everyone. The train is late today."


@pytest.mark.parametrize(
    ("format", "media_type", "header"),
    [
        ("mp3", "audio/mpeg", None),
        ("opus", "audio/ogg", b"OpusHead"),
        ("aac", "audio/aac", None),
        ("flac", "audio/flac", b"fLaC"),
        ("wav", "audio/wav", b"RIFF"),
        ("pcm", "audio/pcm", None),
    ],
)
def test_each_format_is_one_stream_of_the_words(fleet, format, media_type, header):
    response = fleet.speak(TWO, response_format=format)
    assert (response.headers["content-type"], response.headers["transfer-encoding"]) == (
        media_type,
        "chunked",
    )
    assert not header or response.content.count(header) == 1
    assert says(fleet, response.content, TWO, format)
    assert holds(response.content, format, fleet.speak(TWO).content)


def test_a_buffered_wav_has_true_lengths(fleet):
    response = fleet.speak(TWO, response_format="wav", stream=False)
    assert int(response.headers["content-length"]) == len(response.content)
    with wave.open(io.BytesIO(response.content)) as file:
        assert (file.getframerate(), file.getnchannels()) == (RATE, 1)
        assert 44 + 2 * file.getnframes() == len(response.content)


def test_server_sent_events_join_to_the_same_mp3(fleet):
    body = {"model": "gpt-4o-mini-tts", "voice": "alloy", "input": TWO, "stream_format": "sse"}
    lines = filter(None, fleet.http.post(ROUTE, json=body).text.splitlines())
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert {each["type"] for each in deltas} == {"speech.audio.delta"}
    assert (done["type"], done["usage"]["input_tokens"]) == ("speech.audio.done", len(TWO))
    mp3 = b"".join(base64.b64decode(each["audio"]) for each in deltas)
    assert says(fleet, mp3, TWO, "mp3")
    assert holds(mp3, "mp3", fleet.speak(TWO).content)


def test_speed_changes_the_length_and_not_the_pitch(fleet):
    def pitch(response):
        frames = samples(response)[: len(samples(response)) // 1024 * 1024].reshape(-1, 1024)
        loud = frames[frames.std(axis=1) > 0.05]
        likeness = np.fft.irfft(abs(np.fft.rfft(loud, 2048)) ** 2)[:, 60:240]
        return RATE / np.median(60 + likeness.argmax(axis=1))

    usual = fleet.speak(SENTENCE)
    for speed in (0.5, 2):
        changed = fleet.speak(SENTENCE, speed=speed)
        assert seconds(changed) * speed == pytest.approx(seconds(usual), rel=0.15)
        assert pitch(changed) == pytest.approx(pitch(usual), rel=0.2)


def test_a_pause_lasts_as_written_at_any_speed(fleet):
    sound = np.flatnonzero(samples(fleet.speak("Wait [pause:1.5s] for it.", speed=2)))
    assert np.diff(sound).max() / RATE == pytest.approx(1.5, abs=0.15)


def test_what_piper_cannot_honour_is_named(fleet):
    assert "x-voxfleet-warnings" not in fleet.speak("Hi.").headers
    response = fleet.speak("Hi.", instructions="Whisper.", seed=0, **{"pi\r\ntch": 2})
    expected = "instructions_ignored, pi__tch_ignored, seed_ignored"
    assert response.headers["x-voxfleet-warnings"] == expected


def test_openais_names_and_pipers_own_all_speak(fleet):
    assert len(STOCK_VOICES) == 13
    for voice in (*STOCK_VOICES, {"id": "en_US-john-medium"}):
        assert abs(samples(fleet.speak("Hi.", voice))).max() > 0.5


def test_double_brackets_are_not_taken_for_phonemes(fleet):
    text = "Good morning, [[the weather is nice enough]] today."
    assert says(fleet, fleet.speak(text, normalize=False).content, text)


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"input": " "}, "input", "empty"),
        ({"input": "?! 😀 [pause:1s]"}, "input", "nothing that can be spoken"),
        ({"input": "a" * 100_001}, "input", "100,000 characters"),
        ({"input": "Fine. " * 999 + "[pause:soon]"}, "input", "not a valid pause"),
        ({"input": "Hi" + "[pause:60s]" * 61}, "input", "3600 s"),
        ({"input": "ሰላም ለዓለም።"}, "voice", "Ethiopic script, and no model here has a voice"),
        ({"input": "Fine. " * 999 + "[voice:aloy] Fine."}, "voice", "did you mean 'alloy'"),
        ({"voice": "aloy"}, "voice", "did you mean 'alloy'"),
        ({"voice": "../../en_US-john-medium"}, "voice", "unknown voice"),
        ({"voice": {}}, "voice", "valid string"),
        ({"speed": 4.1}, "speed", "less than or equal to 4"),
        ({"speed": 0}, "speed", "greater than or equal to 0.25"),
        ({"response_format": "midi"}, "response_format", "'wav' or 'pcm'"),
        ({"voice": "en_US-john-medium", "language": "de"}, "language", "speaks en.*de_DE-"),
        ({"language": "klingon"}, "language", "speaks en, not 'klingon'"),
        ({"lexicon": {" ": "space"}}, "lexicon. ", "a word or a phrase"),
        ({"model": "whisper-base"}, "model", "cannot do speech.*Try 'piper'"),
    ],
)
def test_bad_speech_is_refused_before_any_sound(fleet, fields, param, cause):
    body = {"model": "tts-1", "voice": "alloy", "input": "Hello."} | fields
    response = fleet.http.post(ROUTE, json=body)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param)
    assert re.search(cause, error["message"])


def test_words_that_no_voice_can_read_are_skipped_with_a_warning(fleet):
    response = fleet.speak("Good morning, ሰላም everyone. ሰላም ለዓለም። The train is late today.")
    assert response.headers["x-voxfleet-warnings"] == "text_skipped"
    assert says(fleet, response.content, TWO)


def test_a_reply_is_spoken_and_can_be_named_in_the_next_turn(fleet):
    question = "What is the capital of France?"
    spoken = {"modalities": ["text", "audio"], "audio": {"voice": "ash", "format": "wav"}}
    audio = fleet.chat("gpt-audio", question, max_tokens=7, **spoken).choices[0].message.audio
    assert "Paris" in audio.transcript
    assert says(fleet, base64.b64decode(audio.data), audio.transcript, "wav")

    def prompt_tokens(**said):
        turns = question, {"role": "assistant", **said}, "Thanks."
        return fleet.chat("gpt-audio", *turns, max_tokens=1).usage.prompt_tokens

    assert prompt_tokens(audio={"id": audio.id}) == prompt_tokens(content=audio.transcript)
    with pytest.raises(openai.NotFoundError, match="expired"):
        prompt_tokens(audio={"id": "audio_1"})


def test_a_spoken_reply_streams(fleet):
    spoken = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}
    chunks = fleet.chat(
        "gpt-audio", "What is the capital of France?", max_tokens=7, stream=True, **spoken
    )
    *parts, last = filter(None, (chunk.choices[0].delta.audio for chunk in chunks))
    assert last.model_dump(exclude_none=True).keys() == {"expires_at"}
    pcm = b"".join(base64.b64decode(part.data or "") for part in parts)
    assert says(fleet, pcm, "".join(part.transcript or "" for part in parts))
