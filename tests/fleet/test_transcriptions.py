"""The official SDK against the default fleet. Replies are validated against the SDK's types."""

import base64
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from openai.types import Model
from openai.types.audio import (
    Transcription,
    TranscriptionTextDeltaEvent,
    TranscriptionTextDoneEvent,
    TranscriptionVerbose,
    Translation,
    TranslationVerbose,
)

from tests.support.audio import RATE, SENTENCE, encode, silence, speak, tone, upload, words


def valid(kind, reply):
    """The SDK builds its replies without checking them."""
    return kind.model_validate(reply.to_dict(), strict=True)


def test_json(fleet):
    create = fleet.sdk.audio.transcriptions.with_raw_response.create
    raw = create(file=upload(speak()), model="whisper-1")
    reply, resolved = valid(Transcription, raw.parse()), fleet.sdk.models.retrieve("whisper-1")
    assert reply.model == raw.headers["x-voxfleet-model"] == resolved.alias_of
    assert words(reply.text) == words(SENTENCE)
    assert reply.text == reply.text.strip()
    assert [language.code for language in reply.languages] == ["en"]
    assert reply.usage.seconds == math.ceil(len(speak()) / RATE)


def test_verbose_json_with_word_times(fleet):
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    reply = valid(TranscriptionVerbose, fleet.transcribe(upload(silence(7), speak()), **options))
    assert reply.language == "english"
    assert reply.duration == pytest.approx(7 + len(speak()) / RATE, abs=0.001)
    assert " ".join(word.word for word in reply.words) == reply.text
    [segment] = reply.segments
    assert (segment.id, segment.text, segment.model) == (0, reply.text, reply.model)
    assert segment.start == reply.words[0].start == pytest.approx(7, abs=0.3)
    assert segment.end == reply.words[-1].end == pytest.approx(reply.duration, abs=0.5)


def test_logprobs_spell_the_text(fleet):
    reply = valid(Transcription, fleet.transcribe(upload(speak()), include=["logprobs"]))
    spelt = b"".join(bytes(map(int, each.bytes)) for each in reply.logprobs).decode()
    assert spelt.strip() == "".join(each.token for each in reply.logprobs).strip() == reply.text
    assert all(-5 < each.logprob <= 0 for each in reply.logprobs)


def test_streaming(fleet):
    file = upload(speak(), silence(4), speak("Then the sun came out."))
    *deltas, done = fleet.transcribe(file, stream=True, include=["logprobs"])
    deltas = [valid(TranscriptionTextDeltaEvent, delta) for delta in deltas]
    done = valid(TranscriptionTextDoneEvent, done)
    assert len(deltas) == 2
    assert done.model == fleet.sdk.models.retrieve("whisper-1").alias_of
    assert "".join(delta.delta for delta in deltas) == done.text == fleet.transcribe(file).text
    assert sum(len(delta.logprobs) for delta in deltas) == len(done.logprobs) > 10
    assert 0 < deltas[0].progress < deltas[1].progress == pytest.approx(1)


def test_cue_limits_can_be_set(fleet):
    limits = {"max_line_width": 20, "max_line_count": 1}
    subtitles = fleet.transcribe(upload(speak()), response_format="srt", extra_body=limits)
    cues = [cue.split("\n")[2:] for cue in subtitles.strip().split("\n\n")]
    assert all(len(lines) == 1 and len(lines[0]) <= 20 for lines in cues)
    assert words(" ".join(lines[0] for lines in cues)) == words(SENTENCE)


@pytest.mark.parametrize(
    "hint", [{"prompt": "Katharyn and Jaxon are twins."}, {"keywords": ["Katharyn", "Jaxon"]}]
)
def test_a_prompt_or_keywords_set_the_spelling(fleet, hint):
    file = upload(speak("Yesterday I met Catherine and Jackson at the station."))
    assert "Jaxon" not in fleet.transcribe(file).text
    assert "Jaxon" in fleet.transcribe(file, **hint).text


def test_a_prompt_that_matches_the_speech_loses_no_words(fleet):
    reply = fleet.transcribe(upload(speak()), prompt="The weather was cold, so the children")
    assert words(reply.text) == words(SENTENCE)


def test_the_longest_prompt_leaves_room_for_text_and_logprobs(fleet):
    prompt = " ".join(f"Item {number} was fine." for number in range(300))
    reply = fleet.transcribe(upload(speak()), prompt=prompt, include=["logprobs"])
    assert words(reply.text) == words(SENTENCE)


def test_temperature_samples(fleet):
    file = upload(speak("Zorblat quindle fenwick ostrava mellifont."))
    transcribe = partial(fleet.transcribe, file, "whisper-base", language="en")
    assert len({transcribe(temperature=1).text for _ in range(4)}) > 1
    assert len({transcribe(temperature=0).text for _ in range(2)}) == 1


def test_chunking_strategy_sets_where_windows_end(fleet):
    def windows(strategy):
        file = upload(speak("Good morning."), silence(1), speak("Good evening."))
        return len(list(fleet.transcribe(file, stream=True, chunking_strategy=strategy))) - 1

    assert windows("auto") == 1
    assert windows({"type": "server_vad", "silence_duration_ms": 500}) == 2


def test_translations(fleet):
    create = fleet.sdk.audio.translations.create
    reply = valid(Translation, create(file=upload(speak()), model="whisper-1"))
    verbose = create(file=upload(speak()), model="whisper-1", response_format="verbose_json")
    assert words(reply.text) == words(valid(TranslationVerbose, verbose).text) == words(SENTENCE)


def test_a_translation_warns_if_its_language_is_not_the_one_spoken(fleet):
    fields = {"model": "whisper-1", "language": "de"}
    reply = fleet.http.post("/v1/audio/translations", data=fields, files={"file": upload(speak())})
    assert [each["code"] for each in reply.json()["warnings"]] == ["language_ignored"]


def test_json_with_base64_audio(fleet):
    audio = {"data": base64.b64encode(upload(speak())[1]).decode(), "format": "wav"}
    body = {"model": "whisper-1", "input_audio": audio, "language": None}
    reply = fleet.http.post("/v1/audio/transcriptions", json=body)
    assert words(reply.json()["text"]) == words(SENTENCE)


def test_models_and_aliases(fleet, default_models):
    first = valid(Model, fleet.sdk.models.list().data[0])
    assert (first.id, [first.source]) == next((k, v.source) for k, v in default_models.items())
    assert {"en", "zh"} < set(first.languages)
    for name in ("whisper-1", "gpt-transcribe", "gpt-4o-mini-transcribe", first.source):
        assert fleet.sdk.models.retrieve(name).alias_of == first.id
        assert words(fleet.transcribe(upload(speak()), model=name).text) == words(SENTENCE)


def test_the_stages_are_separate_processes(fleet, default_models):
    workers = [*fleet.workers("encoder"), *fleet.workers("decoder"), *fleet.workers("vocoder")]
    children = {child.pid: child for child in fleet.process.descendants()}
    [gateway] = [child for child in children.values() if "gateway" in child.cmdline()]
    assert len({gateway.pid, *(worker["pid"] for worker in workers)} & set(children)) == 1 + len(
        workers
    )
    assert sorted((*worker["models"], worker["role"]) for worker in workers) == [
        ("chat", "decoder"),
        *[("parakeet", "decoder"), ("parakeet", "encoder")] * ("parakeet" in default_models),
        ("piper", "vocoder"),
        ("speaker", "encoder"),
        ("whisper-base", "decoder"),
        ("whisper-base", "encoder"),
    ]
    assert fleet.is_ready()


def test_the_same_audio_is_encoded_once(fleet):
    file = upload(speak("This sentence is sent by no other test."))
    counts = []
    for _ in range(3):
        counts.append(fleet.metric("voxfleet_embedding_lookups_total", result="miss"))
        fleet.transcribe(file)
    assert np.diff(counts).tolist() == [1, 0]


def test_concurrent_requests_get_their_own_text(fleet):
    things = ["window", "garden", "mountain", "river", "kitchen", "market", "station", "forest"]
    files = [upload(speak(f"I can see the {thing} from here.")) for thing in things]
    with ThreadPoolExecutor(len(files)) as pool:
        replies = list(pool.map(fleet.transcribe, files))
    assert [words(reply.text)[4] for reply in replies] == things


def noise(seconds, slope, level):
    """Its power falls as frequency to the power of `slope`: 0 is white, 1 pink and 2 brown."""
    spectrum = np.fft.rfft(np.random.default_rng(slope).standard_normal(round(seconds * RATE)))
    samples = np.fft.irfft(spectrum / np.arange(20, len(spectrum) + 20) ** (slope / 2))
    return samples * level / samples.std()


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param(silence(0.001), id="a millisecond"),
        pytest.param(silence(200), id="long silence"),
        pytest.param(tone(5), id="tone"),
        pytest.param(noise(0.3, 0, 0.2), id="burst"),
        pytest.param(noise(95, 0, 0.2), id="white"),
        pytest.param(noise(95, 1, 0.001), id="faint pink"),
        pytest.param(noise(95, 2, 0.1), id="brown"),
    ],
)
def test_silence_and_noise_give_empty_text(fleet, samples):
    assert fleet.transcribe(upload(samples)).text == ""


def test_every_format_has_an_empty_form(fleet):
    def reply(**options):
        return fleet.transcribe(upload(silence(1)), **options)

    assert [reply(response_format=f) for f in ("text", "srt", "vtt")] == ["\n", "", "WEBVTT\n\n"]
    assert valid(TranscriptionVerbose, reply(response_format="verbose_json")).segments == []
    assert [event.text for event in reply(stream=True)] == [""]


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(lambda: encode(speak() / 200), id="very quiet"),
        pytest.param(lambda: encode(np.stack([speak(), -speak()])), id="opposite phase"),
        pytest.param(lambda: encode(speak(), "webm", "libopus"), id="webm"),
        pytest.param(lambda: upload(noise(100, 1, 0.1), speak())[1], id="after long noise"),
    ],
)
def test_awkward_recordings(fleet, data):
    assert words(fleet.transcribe(("blob", data())).text) == words(SENTENCE)


def test_markdown(fleet):
    data = {"model": "whisper-1", "response_format": "markdown"}
    reply = fleet.http.post("/v1/audio/transcriptions", data=data, files={"file": upload(speak())})
    assert reply.headers["content-type"] == "text/markdown; charset=utf-8"
    assert words(reply.text.removeprefix("[00:00:00] ")) == words(SENTENCE)
