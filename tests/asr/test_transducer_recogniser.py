"""Which model's text a transducer's window gets. Scripted replies provoke each kind of doubt."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.asr.stubs import served_model
from voxfleet_gateway.asr.checkpoint import NO_CHECKPOINT
from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.asr.recognisers.base import AsrClient
from voxfleet_gateway.asr.recognisers.confidence import split_by_doubt
from voxfleet_gateway.asr.recognisers.transducer import TransducerRecogniser
from voxfleet_gateway.asr.transcript import Gap
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, FRAME_SECONDS
from voxfleet_shared.messages import Priority
from voxfleet_shared.transcription import (
    DecodingOptions,
    LanguageSpan,
    ScoredText,
    TransducerText,
    Word,
)

WHISPER = replace(served_model(languages=("en", "de", "zh", "cy")), name="whisper")
PARAKEET = replace(served_model(asr="transducer", needs_fallback=True), fallback=WHISPER)
PHRASE_FRAMES, PAUSE_FRAMES = 100, 20


@dataclass(frozen=True)
class Phrase:
    """What each model makes of 3.2 s of speech."""

    text: str
    probability: float = 0.99
    """Of each word."""
    written_in: tuple[str, float] = ("en", 1.0)
    spoken_in: tuple[str, float] = ("en", 0.99)
    whisper_text: str = "whisper wrote all of these words instead"
    boost: float = 0


ENGLISH = Phrase("one two three four five six.")
GERMAN = Phrase("eins zwei drei vier fünf sechs.", written_in=("de", 1.0), spoken_in=("de", 0.99))
GIBBERISH = Phrase("ni hao ma wo hen hao", 0.3, ("en", 0.9), ("zh", 0.99), "你好吗我很好")
UNWRITTEN = replace(GIBBERISH, text="")


@dataclass(frozen=True)
class ScriptedClient(AsrClient):
    script: tuple[Phrase, ...] = ()
    asked: list[str] = field(default_factory=list)

    async def map_windows(self, work, windows):
        async for window in windows:
            async for result in work(window):
                yield result

    async def decode(self, window, decoding, kind, exact, with_spans=False):
        self.asked.append(self.model.name)
        step = PHRASE_FRAMES + PAUSE_FRAMES
        phrases = [self.script[(window.first_frame + at) // step] for at, _ in window.phrases]
        if self.model is WHISPER:
            [phrase] = set(phrases)
            language, probability = phrase.spoken_in
            return ScoredText(
                text=phrase.whisper_text,
                language=decoding.languages[0] if len(decoding.languages) == 1 else language,
                language_probability=probability,
                **dict.fromkeys(("temperature", "avg_logprob", "no_speech_prob"), 0),
                compression_ratio=1,
            )
        words, spans = [], []
        for phrase, (start, end) in zip(phrases, window.phrase_seconds, strict=True):
            if not spans or spans[-1].language != phrase.written_in[0]:
                spans.append(LanguageSpan(len(words), *phrase.written_in))
            edges = np.linspace(start, end, len(phrase.text.split()) + 1)
            scores = {"probability": phrase.probability, "boost": phrase.boost}
            words += [
                Word(text=f" {text}", start=a, end=b, tokens=(1,), **scores)
                for text, a, b in zip(phrase.text.split(), edges, edges[1:], strict=False)
            ]
        text = "".join(word.text for word in words)
        return TransducerText(text=text, language="", words=words, language_spans=spans)


async def transcribe(*script, model=PARAKEET, languages=(), priority=None, is_served=True, **own):
    """Gives each result as (model, language, text) or as a gap's cause, and the models asked."""
    step = PHRASE_FRAMES + PAUSE_FRAMES
    phrases = tuple((n * step, n * step + PHRASE_FRAMES) for n in range(len(script)))

    async def windows():
        yield AudioWindow(0, np.zeros(len(script) * step * FRAME_SAMPLES, np.float32), phrases)

    async def downloaded(model, capability):
        return model

    catalog = SimpleNamespace(is_served=lambda _: is_served, downloaded=downloaded)
    backend = SimpleNamespace(catalog=catalog)
    client = ScriptedClient(backend, model, priority, NO_CHECKPOINT, script=script, **own)
    decoding = DecodingOptions(languages=languages)
    results = [it async for it in TransducerRecogniser().transcribe(client, windows(), decoding)]
    for result in results:
        if not isinstance(result, Gap) and result.result.words:
            start = (result.window.start_seconds + result.result.words[0].start) / FRAME_SECONDS
            assert round(start) % step == 0, "a word has left its place"
    return [
        it.cause if isinstance(it, Gap) else (it.model, it.result.language, it.result.text.strip())
        for it in results
    ], client.asked


async def test_confident_text_costs_no_second_model():
    assert await transcribe(ENGLISH) == ([("", "en", ENGLISH.text)], ["model"])


async def test_boosted_keywords_are_no_cause_for_doubt():
    boosted = replace(ENGLISH, probability=0.05, boost=2.9)
    assert await transcribe(boosted) == ([("", "en", ENGLISH.text)], ["model"])


async def test_each_language_of_a_window_is_reported():
    expected = [("", "en", ENGLISH.text), ("", "de", GERMAN.text)]
    assert await transcribe(ENGLISH, GERMAN) == (expected, ["model"])


@pytest.mark.parametrize("chinese", [GIBBERISH, UNWRITTEN])
@pytest.mark.parametrize("languages", [(), ("en", "zh")])
async def test_only_the_speech_in_another_language_goes_to_the_fallback(chinese, languages):
    english, other = ("", "en", ENGLISH.text), ("whisper", "zh", chinese.whisper_text)
    assert (await transcribe(chinese, languages=languages))[0] == [other]
    results, asked = await transcribe(ENGLISH, chinese, ENGLISH, languages=languages)
    assert results == [english, other, english]
    assert asked.count("whisper") == 1


@pytest.mark.parametrize(
    ("script", "parts"),
    [
        ("ssssss________ssssss", [(0, False), (3, True), (7, False)]),
        ("ssssssuuusuuuussssss", [(0, False), (3, True), (7, False)]),
        ("uuuuuu______ssssssss", [(0, True), (6, False)]),
        ("ssssssssssssssss____", [(0, False), (8, True)]),
        ("ssssssssssssssssuuuu", [(0, False), (8, True)]),
        ("ssssssussss__sssssss", [(0, False)]),
    ],
)
def test_the_language_may_change_without_a_pause(script, parts):
    """One phrase of 10 s. Each half second has a sure word, an unsure one or none."""
    words = [
        Word(text=" a", start=n / 2, end=(n + 1) / 2, tokens=(1,), probability=probability)
        for n, kind in enumerate(script)
        if (probability := {"s": 0.99, "u": 0.2}.get(kind))
    ]
    frames = round(10 / FRAME_SECONDS)
    window = AudioWindow(0, np.zeros(frames * FRAME_SAMPLES, np.float32), ((0, frames),))
    split = split_by_doubt(window, words)
    assert [(round(part.start_seconds), is_doubtful) for part, is_doubtful in split] == parts


@pytest.mark.parametrize(("probability", "written_in"), [(0.99, "zh"), (0.7, "en")])
async def test_the_callers_language_holds_unless_it_is_clearly_wrong(probability, written_in):
    phrase = replace(GIBBERISH, spoken_in=("zh", probability))
    [(model, language, _)], _ = await transcribe(phrase, languages=("en",))
    assert (model, language) == ("whisper", written_in)


@pytest.mark.parametrize("spoken_in", [("en", 0.9), ("cy", 0.4)])
async def test_noisy_speech_keeps_its_text_unless_another_language_is_likely(spoken_in):
    noisy = replace(ENGLISH, probability=0.4, spoken_in=spoken_in)
    results, asked = await transcribe(ENGLISH, noisy)
    assert results == [("", "en", f"{ENGLISH.text} {noisy.text}")]
    assert asked == ["model", "whisper"]


@pytest.mark.parametrize("text", ["", "уан ту сри фор файв сикс"])
async def test_speech_that_was_missed_or_is_in_the_wrong_script_is_replaced(text):
    results, _ = await transcribe(Phrase(text, 0.6, ("de", 0.5)))
    assert results == [("whisper", "en", ENGLISH.whisper_text)]


async def test_the_fallback_names_the_language_of_text_that_could_be_in_any():
    results, _ = await transcribe(replace(ENGLISH, written_in=("de", 0.2)))
    assert results == [("", "en", ENGLISH.text)]


async def test_the_fallback_does_not_rename_the_language_of_fluent_text():
    results, _ = await transcribe(replace(ENGLISH, probability=0.5, spoken_in=("de", 0.8)))
    assert results == [("", "en", ENGLISH.text)]


@pytest.mark.parametrize(
    ("chinese", "cause"), [(GIBBERISH, "speech_unrecognised"), (UNWRITTEN, "speech_missed")]
)
async def test_without_a_fallback_there_is_a_warning_and_no_gibberish(chinese, cause):
    results, _ = await transcribe(ENGLISH, chinese, model=replace(PARAKEET, fallback=None))
    assert results == [("", "en", ENGLISH.text), cause]


async def test_unsure_text_stands_for_a_caller_that_asks_for_it():
    results = await transcribe(GIBBERISH, keeps_unsure_text=True)
    assert results == ([("", "en", GIBBERISH.text)], ["model"])


async def test_only_a_job_waits_for_a_fallback_that_has_lost_its_workers():
    assert await transcribe(GIBBERISH, is_served=False) == (["speech_unrecognised"], ["model"])
    _, asked = await transcribe(GIBBERISH, is_served=False, priority=Priority.BACKGROUND)
    assert asked == ["model", "whisper"]


@pytest.mark.parametrize(
    ("ending", "probability", "kept"),
    [
        ("six, and", 0.85, "six,"),
        ("six, and", 0.99, "six, and"),
        ("six, Ann", 0.85, "six, Ann"),
        ("six, yes.", 0.85, "six, yes."),
        ("six and", 0.85, "six and"),
    ],
)
async def test_only_a_guess_at_the_next_clause_is_dropped(ending, probability, kept):
    results, _ = await transcribe(Phrase(f"one two three four five {ending}", probability))
    assert results == [("", "en", f"one two three four five {kept}")]


async def test_speech_that_neither_model_could_write_gets_a_warning():
    results, _ = await transcribe(ENGLISH, replace(ENGLISH, text="", whisper_text=""), ENGLISH)
    assert results == [("", "en", f"{ENGLISH.text} {ENGLISH.text}"), "speech_missed"]
