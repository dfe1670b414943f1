"""The edit logic, by example and by property."""

import contextlib
import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from voxfleet_gateway.asr.formats import FormatOptions, render
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.jobs.corrections.editor import apply_edits
from voxfleet_gateway.schemas.corrections import JobChanges
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import TranscriptFormat
from voxfleet_shared.transcription import DecodingOptions, Word

SECONDS = 30


def turn(speaker, start, text, step=0.5):
    """`|` separates words that have no space between them."""
    pieces = text.replace(" ", "| ").strip("|").split("|")
    times = (round(start + n * step, 3) for n in itertools.count())
    words = tuple(
        Word(text=it, start=a, end=round(a + 0.8 * step, 3), tokens=[1], probability=0.5)
        for it, a in zip(pieces, times, strict=False)
    )
    return Passage("".join(pieces), start, words[-1].end, words, speaker, "en")


def transcript(*passages):
    return Transcript(passages, SECONDS, DecodingOptions())


TALK = transcript(turn("A", 1, "We flew to new"), turn("B", 3, " york. Is Ann's annual due?"))
CHINESE = transcript(turn("A", 0, "我们|去|北京。"), turn("B", 2, "好|的|OK|吗？"))


def edit(original, *edits):
    return apply_edits(original, JobChanges.parse({"edits": list(edits)}).edits)


def words_of(edited):
    return [word for passage in edited.passages for word in passage.words]


def timed(edited):
    return [(word.text.strip(), word.start, word.end) for word in words_of(edited)]


def turns(edited):
    return [(each.speaker, each.text) for each in edited.passages]


def test_only_the_changed_words_lose_their_times_and_probabilities():
    edited = edit(TALK, {"start": 1, "end": 3.4, "text": "We drove to\nNew York."})
    assert turns(edited) == [("A", "We drove to New"), ("B", " York. Is Ann's annual due?")]
    assert [it[1:] for it in timed(edited)] == [it[1:] for it in timed(TALK)]
    assert [it.probability for it in words_of(edited)[:6]] == [0.5, None, 0.5, None, None, 0.5]


def test_added_words_take_a_pause_or_else_share_a_neighbours_time():
    edited = edit(TALK, {"start": 0, "end": 2.4, "text": "So we flew far out to"})
    assert timed(edited)[:2] == [("So", 0.7, 1), ("we", 1, 1.4)]
    flew, far, out, to = timed(edited)[2:6]
    assert (flew[1], far[1], out[1], out[2], to) == (1.5, flew[2], far[2], 1.9, ("to", 2, 2.4))


@pytest.mark.parametrize(
    ("at", "expected"),
    [(0, [("A", "No."), ("B", " Okay, then.")]), (1, [("A", "Nor I."), ("B", " No.")])],
)
def test_a_turn_that_outlasts_its_words_selects_no_one_elses(at, expected):
    first, second = turn("A", 1, "Nor I."), turn("B", 2, " Okay, then.")
    both = transcript(replace(first, end=2.3), replace(second, start=1.6))
    period = {"start": both.passages[at].start, "end": both.passages[at].end}
    assert turns(edit(both, {**period, "text": "No."})) == expected


def test_missed_speech_can_be_added_anywhere():
    edited = edit(
        TALK,
        {"start": 0, "end": 0.5, "text": "Hi.", "speaker": "C"},
        {"start": 1.9, "end": 2, "text": "up"},
        {"start": 20, "end": 99, "text": "Bye now."},
    )
    assert turns(edited)[:2] == [("C", "Hi."), ("A", " We flew up to new")]
    assert (turns(edited)[-1], edited.passages[-1].end) == (("B", " Bye now."), SECONDS)
    emptied = edit(TALK, {"start": 0, "end": SECONDS, "text": ""})
    assert not emptied.passages
    assert timed(edit(emptied, {"start": 1, "end": 2, "text": "Oh"})) == [("Oh", 1, 2)]


def test_added_speech_gets_a_speaker_even_beside_background_speech():
    original = transcript(turn("A", 0, "Hello."), turn(None, 5, " Murmur."))
    assert turns(edit(original, {"start": 6, "end": 7, "text": "Bye."}))[-1] == ("A", " Bye.")


@pytest.mark.parametrize(
    ("at", "expected"),
    [
        (0, "X We flew to"),
        (1, "X We flew to"),
        (1.4, "We X flew to"),
        (1.5, "We X flew to"),
        (1.6, "We X to"),
        (3, "We flew to new X york."),
        (SECONDS, "due? X"),
    ],
)
def test_a_single_time_inserts_unless_it_is_inside_a_word(at, expected):
    assert expected in edit(TALK, {"start": at, "end": at, "text": "X"}).text


def test_a_word_can_be_inserted_where_there_is_no_pause():
    words = tuple(Word(text=it, start=n, end=n + 1) for n, it in enumerate(["a", " b", " c"]))
    first, second = Passage("a b", 0, 2, words[:2], "A"), Passage(" c", 2, 3, words[2:], "B")
    for at, expected in enumerate(["X a b c", "a X b c", "a b X c"]):
        edited = edit(transcript(first, second), {"start": at, "end": at, "text": "X"})
        assert edited.text == expected
        assert all(start < end for _, start, end in timed(edited))


def test_words_move_to_the_turn_whose_sentence_they_end():
    edited = edit(TALK, {"start": 3, "end": 3.4, "speaker": "A"})
    assert turns(edited) == [("A", "We flew to new york."), ("B", " Is Ann's annual due?")]
    assert words_of(edited) == words_of(TALK)


def test_editing_a_turn_spares_someone_who_talks_over_it():
    both = transcript(turn("A", 0, "One two three four"), turn("B", 0.6, " Yes"))
    for fields in ({"end": 1.9}, {"end": 9, "spoken_by": "A"}):
        assert turns(edit(both, {"start": 0, "text": "No"} | fields)) == [
            ("A", "No"),
            ("B", " Yes"),
        ]
    assert edit(both, {"start": 0.6, "end": 1, "text": "Hm"}).text == "One two three four Hm"


@pytest.mark.parametrize(
    ("original", "fields", "expected"),
    [
        (TALK, {"find": "new york", "replace": "NYC"}, "We flew to NYC. Is Ann's annual due?"),
        (TALK, {"find": ".", "replace": r"\1"}, r"We flew to new york\1 Is Ann's annual due?"),
        (
            TALK,
            {"find": "ann", "replace": "Jo", "ignore_case": True, "whole_words": True},
            "We flew to new york. Is Jo's annual due?",
        ),
        (
            CHINESE,
            {"find": "京", "replace": "海道", "whole_words": True},
            "我们去北海道。好的OK吗？",
        ),
        (
            transcript(turn("A", 0, "İzmir ΟΔΟΣ")),
            {"find": "οδος", "replace": "x", "ignore_case": True},
            "İzmir x",
        ),
        (TALK, {"find": "Ann’s", "replace": "Jo’s"}, "We flew to new york. Is Jo’s annual due?"),
        (transcript(turn("A", 0, "‘l’eau’ l'eau")), {"find": "l'eau", "replace": "x"}, "‘x’ x"),
        (CHINESE, {"start": 1, "end": 1.4, "text": "上海。"}, "我们去上海。好的OK吗？"),
        (CHINESE, {"start": 3, "end": 3.4, "text": ""}, "我们去北京。好的吗？"),
        (transcript(turn("A", 0, "Café")), {"find": "e\u0301", "replace": "e"}, "Cafe"),
    ],
)
def test_text_is_literal_in_any_script(original, fields, expected):
    assert edit(original, fields).text == expected


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ([{"start": 2, "end": 1, "text": "a"}], "after the end"),
        ([{"start": 31, "end": 32, "text": "a"}], "after the recording's end"),
        ([{"start": 9, "end": 10, "speaker": "A"}], "no words from 9 s to 10 s"),
        ([{"start": 1, "end": 2}], "not {end, start}"),
        ([{"find": "a", "text": "b"}], "not {find, text}"),
        ([{"find": "", "replace": "b"}], "at least 1 character"),
        ([{"find": "a", "replace": "\0"}], "control characters"),
        ([{"start": 1, "end": 2, "text": "a", "spoken_by": "Z"}], "unknown speaker"),
        ([{"start": 1, "end": 1.4, "text": "a " * 2000}], "too long for the time"),
        ([{"find": "e", "replace": "e" * 1000}] * 2, r"edits\[1\]: .* 100,000 characters"),
        ([{"start": 9, "end": 20, "text": "a" * 10_001}], "10,000 characters"),
        ([{"find": "a", "replace": "b"}] * 1001, "at most 1,000"),
    ],
)
def test_a_bad_edit_names_its_cause(edits, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        edit(TALK, *edits)


MIXED = transcript(
    turn("A", 0.5, "a b|-a ab, a."), turn("B", 3, " 好的|好|a b"), turn("A", 6, " a. 好", step=1)
)
TEXTS = st.text("ab好的 .-", max_size=12)
TIMES = st.integers(0, 90).map(lambda tenths: tenths / 10)
PERIODS = st.lists(TIMES, min_size=2, max_size=2).map(lambda it: {"start": min(it), "end": max(it)})
SEARCHES = st.fixed_dictionaries(
    {"find": st.text("ab好 .", min_size=1, max_size=3), "replace": TEXTS}
)
CHANGES = st.dictionaries(st.just("text"), TEXTS, min_size=1) | st.fixed_dictionaries(
    {"speaker": st.sampled_from("ABC")}, optional={"text": TEXTS}
)
EDITS = SEARCHES | st.builds(dict.__or__, PERIODS, CHANGES)
QUICK = settings(max_examples=40)


@QUICK
@given(SEARCHES)
def test_find_and_replace_agrees_with_pythons(search):
    [parsed] = JobChanges.parse({"edits": [search]}).edits
    expected = " ".join(MIXED.text.replace(parsed.find, parsed.replace).split())
    assert edit(MIXED, search).text == expected


@QUICK
@given(PERIODS, TEXTS)
def test_words_outside_the_period_stay(period, text):
    with contextlib.suppress(InvalidRequestError):
        edited = edit(MIXED, period | {"text": text})
        assert "".join(text.split()) in edited.text.replace(" ", "")
        outside = {it for it in timed(MIXED) if it[2] < period["start"] or it[1] > period["end"]}
        assert {it[0] for it in outside} <= {it[0] for it in timed(edited)}
        assert all(it in timed(edited) for it in outside if it[1] > period["end"] + 0.3)


@QUICK
@given(st.lists(EDITS, max_size=5))
def test_any_edits_leave_a_sound_transcript(edits):
    edited = MIXED
    for each in edits:
        with contextlib.suppress(InvalidRequestError):
            edited = edit(edited, each)
    assert edited.text == " ".join(edited.text.split())
    edges = [0]
    for passage in edited.passages:
        assert passage.text == "".join(word.text for word in passage.words)
        assert all(word.start < word.end and word.text.strip() for word in passage.words)
        edges += [passage.start, *(at for it in passage.words for at in (it.start, it.end))]
        edges.append(passage.end)
    assert [*edges, SECONDS] == sorted([*edges, SECONDS])
    for format in TranscriptFormat:
        render(edited, FormatOptions(format, list_words=True, show_speakers=True))
