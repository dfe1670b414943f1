import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.asr.diarization.labelling import UnlinkedLabels
from voxfleet_gateway.asr.languages import ChineseScript, chinese_script, language_codes
from voxfleet_gateway.asr.subtitles import cues, to_srt, to_vtt
from voxfleet_gateway.asr.transcript import Hypothesis, Transcript, to_passage
from voxfleet_gateway.asr.words import estimate_words, fit_to_speech, split_segments
from voxfleet_gateway.schemas.transcription import CueLimits
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.transcription import DecodedText, DecodingOptions, Scores, TimedSegment, Word


def passage(texts, step=0.3, language="en", script=ChineseScript.SIMPLIFIED, at=0, previous=None):
    words = [Word(text=text, start=n * step, end=(n + 1) * step) for n, text in enumerate(texts)]
    window = AudioWindow(at, np.zeros(30 * 16_000, np.float32), ((0, 937),))
    result = DecodedText(text="".join(texts), language=language, words=words)
    return to_passage(Hypothesis(window, result), script, previous)


def transcript(*passages):
    return Transcript(passages, passages[-1].end, DecodingOptions())


def test_a_transcript_names_the_model_that_wrote_the_most_time():
    def written(model, seconds):
        window = AudioWindow(0, np.zeros(seconds * 16_000, np.float32), ((0, 30),))
        hypothesis = Hypothesis(window, DecodedText(text="Hi.", language="en"), model)
        return to_passage(hypothesis, ChineseScript.SIMPLIFIED, None)

    def named(*passages):
        return Transcript(passages, 9, DecodingOptions(), request_model="own").model

    assert named() == named(written("", 1)) == "own"
    assert named(written("", 1), written("", 1), written("other", 3)) == "other"
    assert named(written("", 2), written("own", 2), written("other", 3)) == "own"


def spaced(text):
    return [f" {word}" for word in text.split(" ")]


pieces = st.one_of(
    st.from_regex(r" [a-zA-Z]{1,12}[,.?]?", fullmatch=True), st.sampled_from(["你", "世界", "好。"])
)


@given(st.lists(pieces, min_size=1, max_size=80), st.floats(0, 9))
def test_cues_hold_every_word_within_the_limits(texts, step):
    whole = transcript(passage(texts, step))
    found = list(cues(whole, CueLimits()))
    assert "".join("".join(cue.text for cue in found).split()) == "".join(whole.text.split())
    for cue in found:
        assert 0 < cue.end - cue.start <= 7.0001
        assert len(cue.text.split("\n")) <= 2
        assert max(map(wcswidth, cue.text.split("\n"))) <= 42
    assert all(a.end <= b.start for a, b in itertools.pairwise(found))


def test_a_chinese_character_takes_two_columns():
    [cue] = cues(transcript(passage("字" * 42, step=0.1, language="zh")), CueLimits())
    assert cue.text == "字" * 21 + "\n" + "字" * 21


def test_subtitles_are_well_formed_whatever_was_said():
    said = transcript(passage(spaced("Use <b> &\n\nsmile."), step=0.5, at=115_000))
    assert to_srt(said, CueLimits()) == "1\n01:01:20,000 --> 01:01:21,500\nUse ‹b› & smile.\n\n"
    assert to_vtt(said, CueLimits()) == (
        "WEBVTT\n\n01:01:20.000 --> 01:01:21.500\nUse &lt;b&gt; &amp; smile.\n\n"
    )


def test_segments_end_with_sentences_but_not_with_titles():
    words = passage(spaced("Mr. J. Smith left. Did he? Yes, at 5 p.m. today.")).words
    assert ["".join(word.text for word in each).strip() for each in split_segments(words)] == [
        "Mr. J. Smith left.",
        "Did he?",
        "Yes, at 5 p.m. today.",
    ]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Am 3. Oktober war er weg.", "Es war um 3.", "Die Tür (z. B. Nr. 5) war zu."]),
        ("de", ["Das war der 2. Versuch.", "Es kamen ca. 20 Leute."]),
        ("ru", ["Это А. С. Пушкин.", "Это я.", "Скажи им.", "Да."]),
        ("en", ["Pick one, e.g. Paris.", "She was 3.", "So was I.", "It is Kim vs. Lee."]),
    ],
)
def test_an_ordinal_or_an_abbreviation_ends_no_cue(language, sentences):
    said = transcript(passage(spaced(" ".join(sentences)), step=0.3, language=language))
    assert [cue.text for cue in cues(said, CueLimits())] == sentences


def test_a_full_stop_before_lower_case_is_a_good_break():
    said = transcript(passage(spaced("He went to see the west. misses Woodchuck is worried."), 0.3))
    [cue] = cues(said, CueLimits())
    assert cue.text == "He went to see the west.\nmisses Woodchuck is worried."


def test_a_word_does_not_take_up_the_pause_before_it():
    words = [Word(text="a", start=0, end=1), Word(text="b", start=1, end=3.5)]
    times = fit_to_speech(words, [(0.5, 1.1), (3.0, 3.5)], 4)
    assert np.allclose(times, [(0.46, 1), (2.96, 3.5)])


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [(" One.", "Two.", "One. Two."), ("你好。", " 再见", "你好。再见"), ("你好", "Hi", "你好 Hi")],
)
def test_passages_join_as_their_script_does(first, second, joined):
    before = passage([first])
    assert transcript(before, passage([second], previous=before)).text == joined


def test_chinese_is_converted_in_context_and_its_words_with_it():
    converted = passage("头发和发展", language="zh", script=ChineseScript.TRADITIONAL)
    assert converted.text == "".join(word.text for word in converted.words) == "頭髮和發展"
    assert passage("東京", language="ja").text == "東京"


@pytest.mark.parametrize(
    ("tag", "code"),
    [("EN", "en"), ("pt_BR", "pt"), ("zh-Hant-TW", "zh"), ("German", "de"), ("deu", "de"),
     ("nb-NO", "no"), ("iw", "he"), (" en ", "en")],
)  # fmt: skip
def test_languages_are_understood_as_clients_write_them(tag, code):
    assert language_codes([tag], ["en", "pt", "zh", "de", "no", "he"], "language") == (code,)


@pytest.mark.parametrize(
    ("tags", "prompt", "script"),
    [
        (["zh"], "", ChineseScript.SIMPLIFIED),
        (["en", "zh-TW"], "", ChineseScript.TRADITIONAL),
        (["zh-Hans-HK"], "", ChineseScript.SIMPLIFIED),
        ([], "以下是繁體中文", ChineseScript.TRADITIONAL),
        (["zh-Hans"], "以下是繁體中文", ChineseScript.SIMPLIFIED),
    ],
)
def test_the_script_follows_the_tag_and_then_the_prompt(tags, prompt, script):
    assert chinese_script(tags, prompt, "language") is script


def test_both_scripts_cannot_be_asked_for():
    with pytest.raises(InvalidRequestError, match="only one"):
        chinese_script(["zh-Hans", "zh-Hant"], "", "languages")


def test_speakers_of_different_windows_never_share_a_label():
    labels = UnlinkedLabels()

    def label(frame, speaker):
        window = AudioWindow(frame, np.zeros(0, np.float32), ())
        return labels.relabel(replace(passage(["Hi"]), speaker=speaker), window).speaker

    assert [label(0, each) for each in ("S01", "S03", "S01")] == ["S01", "S03", "S01"]
    assert not labels.spans_windows
    assert [label(900, each) for each in ("S01", "S02", "S01")] == ["S04", "S02", "S04"]
    assert labels.spans_windows


def test_estimated_words_fill_their_segment_in_any_script():
    found = estimate_words("Say 你好， ok?", 1, 4)
    assert [word.text for word in found] == ["Say", " 你", "好，", " ok?"]
    assert (found[0].start, found[-1].end) == (1, 4)


def test_parts_of_a_passage_share_out_the_tokens_that_no_word_owns():
    window = AudioWindow(0, np.zeros(16_000, np.float32), ())
    scores = {"language": "en", "language_probability": 1, **Scores()._asdict()}
    segment = TimedSegment(text="four six ten", start=0, end=1, tokens=range(1, 7), **scores)
    whole = to_passage(Hypothesis(window, segment), ChineseScript.SIMPLIFIED, None)
    parts = [(each.text, each.tokens) for each in (whole.part(0, 1), whole.part(1, 3))]
    assert parts == [("four", (1, 2)), (" six ten", (3, 4, 5, 6))]
