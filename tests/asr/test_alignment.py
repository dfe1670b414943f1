"""Aligning a script with a transcript. `tests/fleet/test_alignments.py` has real recordings."""

import itertools
import random
import string

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.alignment import heard
from voxfleet_gateway.asr.alignment import anchors, matching
from voxfleet_gateway.asr.alignment.aligner import align
from voxfleet_gateway.asr.formats import FormatOptions, render
from voxfleet_shared.formats import TranscriptFormat
from voxfleet_shared.text import split_words, word_spans

OPENING = "The ferry left the harbour shortly after dawn."
MIDDLE = "Nobody on board had expected such a violent storm."
CLOSING = "By evening they were safely ashore."


def aligned(script, speech, language="en", phrases=()):
    options = FormatOptions(TranscriptFormat.VERBOSE_JSON, list_words=True)
    return render(align(heard(speech, language), script, phrases), options)


def times(reply):
    return {word["word"]: (word["start"], word["end"]) for word in reply["words"]}


def texts(entries):
    return [each["text"] for each in entries]


def codes(reply):
    return [warning["code"] for warning in reply.get("warnings", ())]


def sentences(count, seed=0):
    """Of made-up words, a few of which are as common as "the" is."""
    chance = random.Random(seed)
    pool = random.Random(0)
    words = ["".join(pool.choices(string.ascii_lowercase, k=2 + n % 7)) for n in range(500)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, 501)))
    lines = (" ".join(chance.choices(words, cum_weights=weights, k=12)) for _ in range(count))
    return [f"{line.capitalize()}." for line in lines]


def test_the_script_keeps_its_spelling_and_punctuation():
    script = "“Colour,” said Zoë —\r\nTom & I agreed… « Voilà ! »"
    reply = aligned(script, "color said zoe tom and i agreed voila")
    words = ["“Colour,”", "said", "Zoë —", "Tom", "&", "I", "agreed…", "« Voilà ! »"]
    assert times(reply) == {word: (at, at + 1) for at, word in enumerate(words)}
    assert reply["text"] == " ".join(script.split())
    assert (reply["unspoken"], reply["unscripted"], codes(reply)) == ([], [], [])
    assert ["probability" in word for word in reply["words"][:2]] == [False, True]


@pytest.mark.parametrize(
    ("digits", "words"),
    [
        ("1851", "eighteen fifty-one"),
        ("1851", "one thousand eight hundred and fifty one"),
        ("2005", "twenty oh five"),
        ("$5.50", "five dollars and fifty cents"),
        ("15%", "fifteen percent"),
        ("3rd", "third"),
        ("3.14", "three point one four"),
        ("10:30", "half past ten"),
        ("1,200,000", "one point two million"),
        ("1,234,567", "one million two hundred thirty four thousand five hundred sixty seven"),
        ("415-555-0123", "four one five five five five oh one two three"),
    ],
)
def test_a_number_may_be_in_digits_on_either_side(digits, words):
    frame, count = "The answer was {} according to her.", len(words.split())
    reply = aligned(frame.format(digits), frame.format(words))
    assert times(reply)[digits] == (3, 3 + count)
    assert reply["unspoken"] == reply["unscripted"] == []
    reply = aligned(frame.format(words), frame.format(digits))
    assert reply["unspoken"] == reply["unscripted"] == []
    assert (reply["words"][3]["start"], reply["words"][2 + count]["end"]) == (3, 4)


@pytest.mark.parametrize("frame", ["They wrote down {} during lunch.", "They wrote down {}"])
@pytest.mark.parametrize(
    ("short", "words"),
    [
        ("Dr.", "doctor"),
        ("e.g.", "for example"),
        ("i.e.", "that is"),
        ("etc.", "et cetera"),
        ("°F", "degrees Fahrenheit"),
        ("lbs", "pounds"),
        ("mph", "miles per hour"),
        ("km/h", "kilometres per hour"),
        ("5kWh", "five kilowatt hours"),
        ("$1.2M", "one point two million dollars"),
        ("USA", "United States of America"),
        ("R&D", "research and development"),
        ("XIV", "the fourteenth"),
        ("example.org/help", "example dot org slash help"),
    ],
)
def test_an_abbreviation_lasts_as_long_as_what_it_stands_for(frame, short, words):
    reply = aligned(frame.format(short), frame.format(words))
    assert times(reply)[short] == (3, 3 + len(words.split()))
    assert reply["unspoken"] == reply["unscripted"] == []


@pytest.mark.parametrize(
    ("said", "aside"),
    [("mph", "excuse me please"), ("miles per hour |", "excuse me please"), ("miles", MIDDLE)],
)
def test_an_abbreviation_does_not_take_an_aside(said, aside):
    reply = aligned(
        "We drove at sixty mph. Nobody spoke.", f"We drove at sixty {said} {aside} Nobody spoke."
    )
    assert texts(reply["unscripted"]) == [aside]


def test_abbreviations_side_by_side_part_at_the_comma():
    found = times(aligned("Take Mill Rd., e.g., today.", "Take Mill Road, for example, today."))
    assert (found["Rd.,"], found["e.g.,"]) == ((2, 3), (3, 5))


def test_a_heading_in_roman_numerals_is_read_as_a_number():
    reply = aligned(f"{CLOSING}\n\nXLVIII\n\n{OPENING}", f"{CLOSING} Forty eight. {OPENING}")
    assert times(reply)["XLVIII"] == (6, 8)


def test_words_that_a_dash_joins_span_the_pause_between_them():
    reply = aligned("He waited—nothing happened.", "He waited | nothing happened.")
    assert times(reply)["waited—nothing"] == (1, 4)


def test_numbers_are_read_in_the_language_spoken():
    reply = aligned("Es waren 342 Gäste da.", "es waren dreihundertzweiundvierzig gäste da", "de")
    assert times(reply)["342"] == (2, 3)


@pytest.mark.parametrize(
    ("name", "written"),
    [("Tchaikovsky", "chai coffee ski"), ("Siobhan", "shiv on"), ("Nguyen", "win")],
)
def test_a_misspelt_name_takes_the_time_of_what_was_recognised(name, written):
    reply = aligned(f"We met {name} in the hall.", f"We met {written} in the hall.")
    assert times(reply)[name] == (2, 2 + len(written.split()))
    assert reply["unspoken"] == reply["unscripted"] == []


def test_words_that_the_recogniser_joined_or_missed_stay_in_their_sentence():
    reply = aligned("It was any one. A storm came up.", "It was anyone. | | Storm came up.")
    found = times(reply)
    assert (found["any"], found["one."]) == ((2, 2.5), (2.5, 3))
    assert 4.5 < found["A"][0] < found["A"][1] == found["storm"][0] < 5.5


@pytest.mark.parametrize("left_out", range(3))
def test_an_unspoken_passage_is_reported_with_its_place(left_out):
    parts = [OPENING, MIDDLE, CLOSING]
    script, omitted = "\r\n\r\n".join(parts), parts.pop(left_out)
    reply = aligned(script, " ".join(parts))
    at = len(" ".join(parts[:left_out]).split())
    place = {"offset": script.index(omitted), "start": at, "end": at}
    assert reply["unspoken"] == [{"text": omitted, **place}]
    assert (reply["text"], codes(reply)) == (" ".join(parts), ["text_unspoken"])


@pytest.mark.parametrize(
    "omitted", ["The ferry was late.", "Chapter 2\n\n", "[Applause]\n\n", "IV\n\n", "1.", "Oh!"]
)
def test_an_unspoken_passage_may_be_short_or_begin_like_the_next(omitted):
    reply = aligned(f"{CLOSING}\n\n{omitted} {OPENING}", f"{CLOSING} {OPENING}")
    assert texts(reply["unspoken"]) == [omitted.strip()]


@pytest.mark.parametrize(
    ("unwritten", "is_spoken"),
    [
        ([(9, 12)], True),
        ([(9, 10), (13, 15)], True),
        ([], False),
        ([(9, 9.5)], False),
        ([(8.5, 15.5)], False),
    ],
    ids=["speech", "two phrases", "silence", "cough", "too long"],
)
def test_a_sentence_that_the_model_left_out_is_not_unspoken(unwritten, is_spoken):
    script, speech = f"{OPENING} {MIDDLE} {CLOSING}", f"{OPENING} {'| ' * 8}{CLOSING}"
    reply = aligned(script, speech, phrases=[(0, 8), *unwritten, (16, 22)])
    assert codes(reply) == ["words_estimated" if is_spoken else "text_unspoken"]
    if is_spoken:
        assert reply["text"] == script
        for word in reply["words"][8:17]:
            assert any(a - 0.05 < word["start"] < word["end"] < b + 0.05 for a, b in unwritten)


@pytest.mark.parametrize(("written", "unspoken"), [("bac", []), ("back", ["of the old shop."])])
def test_words_that_the_model_ran_into_one_are_not_unspoken(written, unspoken):
    reply = aligned(
        f"Go round the back of the old shop. {OPENING}", f"Go round the {written} {OPENING}"
    )
    assert texts(reply["unspoken"]) == unspoken


TURNS = [
    "Did the post come today?",
    "My parcel is late.",
    "Mary?",
    "Yes, it is urgent.",
    "John will call you.",
]


@pytest.mark.parametrize("pause", [" ", " | | ", " | oh | "], ids=["none", "silence", "filler"])
@pytest.mark.parametrize(
    "form",
    [
        *("MARY: {}", "JOHN: {}", "Agent: {}", "Q: {}", "MARY:{}", "SPEAKER_01: {}", "**Ty:** {}"),
        *("Dr. Mary Day: {}", "Speaker 2:\n{}", ">> MARY (softly): {}", "MARY\n{}", "<v Mary>{}"),
        *("[sighs] {}", "(dryly) {}", "[She turns away. A pause.]\n{}", "## Day two\n{}"),
        *("[00:12.50]{}", "0:12\n{}", "(1:02) Amy: {}", "7\n00:00:01,000 --> 00:00:03,000\n{}"),
        *("  0:12 {}", "(He turns (slowly) away) {}"),
        *("Mary Day  0:03\n{}", "The Second Day\n{}", "INT. OFFICE - DAY\n\n{}"),
    ],
)
def test_annotations_are_unspoken_and_take_no_time(form, pause):
    speech = pause.join(TURNS)
    reply = aligned("\n".join(map(form.format, TURNS)), speech)
    assert reply["words"] == aligned("\n".join(TURNS), speech)["words"]
    assert texts(reply["unspoken"]) == [form.format("").strip()] * len(TURNS)


@pytest.mark.parametrize("separator", [" ", "\n", "\r\n\r\n"])
def test_each_turn_is_a_cue_without_its_label(separator):
    labels = itertools.cycle(["JOHN:", "MARY:"])
    script = separator.join(f"{next(labels)} {turn}" for turn in TURNS)
    srt = render(align(heard(" | ".join(TURNS)), script), FormatOptions(TranscriptFormat.SRT))
    assert srt.splitlines()[2::4] == TURNS


@pytest.mark.parametrize(
    "direction", [" [sighs]", " (dryly)", " [00:12]", " 00:01:12", "[1]", "\n0:12"]
)
def test_an_annotation_does_not_split_its_sentence(direction):
    reply = aligned(f"Today{direction} we sail.", "Today we sail.")
    assert texts(reply["segments"]) == ["Today we sail."]
    assert times(reply) == {"Today": (0, 1), "we": (1, 2), "sail.": (2, 3)}


def test_brackets_may_be_part_of_a_word():
    script = 'She wrote "[t]he crew walk[ed] to their friend(s)."'
    reply = aligned(script, "She wrote the crew walked to their friends.")
    assert [word["word"] for word in reply["words"]] == script.split()


def test_annotations_in_a_language_without_spaces():
    script = "张伟：今天天气很好。\n小好：（笑）我们去公园吧。"
    reply = aligned(script, "今天天气很好我们去公园吧", "zh")
    assert texts(reply["unspoken"]) == ["张伟：", "小好：（笑）"]
    assert [word["start"] for word in reply["words"]] == list(range(12))


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Remember:", "remember"),
        ("Mary:", "Mary"),
        ("Step 2:", "step two"),
        ("Katherine:", "Catherine"),
        ("Here is what she wrote:", "here's what he wrote"),
        ("(or so they say)", "or so they said"),
        ("(5 kg)", "five kilograms"),
        ("10:30\n", "ten thirty"),
        ("10:30 came.", "half past ten came"),
        ("CHAPTER IV\n\n", "chapter four"),
        ("Yeah\n", "yes"),
    ],
)
def test_text_in_the_form_of_an_annotation_may_be_spoken(written, said):
    reply = aligned(f"JOHN: {CLOSING}\n{written} {OPENING}", f"{CLOSING} {said} {OPENING}")
    assert (texts(reply["unspoken"]), reply["unscripted"]) == (["JOHN:"], [])
    assert (reply["words"][6]["start"], times(reply)["The"][0]) == (6, 6 + len(said.split()))


def test_a_label_gets_no_estimate_with_the_turn_that_the_model_left_out():
    script, speech = f"{OPENING}\nMARY: {MIDDLE}\n{CLOSING}", f"{OPENING} {'| ' * 8}{CLOSING}"
    reply = aligned(script, speech, phrases=[(0, 8), (9, 12), (16, 22)])
    assert (texts(reply["unspoken"]), times(reply)["Nobody"][0]) == (["MARY:"], 9)


def test_an_unspoken_sentence_takes_no_letter_of_the_word_before_it():
    reply = aligned(f"We sail today. My! {OPENING}", f"We sail today. {OPENING}")
    assert (texts(reply["unspoken"]), times(reply)["today."]) == (["My!"], (2, 3))


def test_speech_that_is_not_in_the_script_gives_no_word_its_time():
    aside = "Sorry, let me just find the right page."
    reply = aligned(f"{OPENING} {CLOSING}", f"{OPENING} {aside} {CLOSING}")
    assert reply["unscripted"] == [{"text": aside, "start": 8, "end": 16}]
    assert (times(reply)["dawn."], times(reply)["By"]) == ((7, 8), (16, 17))


def test_a_trailer_does_not_take_the_place_of_the_sentence_that_it_quotes():
    reply = aligned(f"{OPENING} {CLOSING}", f"{OPENING} {MIDDLE} {OPENING} {CLOSING}")
    assert texts(reply["unscripted"]) == [f"{OPENING} {MIDDLE}"]


def test_a_sentence_in_place_of_another_is_reported_on_both_sides():
    other = "This programme is brought to you by our sponsor."
    reply = aligned(f"{OPENING} {MIDDLE} {CLOSING}", f"{OPENING} {other} {CLOSING}")
    assert (texts(reply["unspoken"]), texts(reply["unscripted"])) == ([MIDDLE], [other])


def test_a_passage_that_occurs_twice_is_matched_whole():
    verse = " ".join(sentences(5)).replace(".", "")
    once, twice = ("\n\n".join([OPENING, *[verse] * n, CLOSING]) for n in (1, 2))
    assert texts(aligned(twice, " ".join(once.split()))["unspoken"]) == [verse]


@pytest.mark.parametrize(("written", "spoken"), [(60, 60), (60, 40), (40, 60)])
def test_a_text_of_repetitions_aligns(written, spoken):
    reply = aligned(" ".join([OPENING] * written), " ".join([OPENING] * spoken))
    assert len(reply["words"]) == 8 * min(written, spoken)
    assert all(word["end"] - word["start"] == 1 for word in reply["words"])
    assert len(reply["unspoken"]) + len(reply["unscripted"]) == (written != spoken)


@pytest.mark.parametrize(
    ("language", "parts", "speech"),
    [
        (
            "zh",
            ["這座橋於2011年完工。", "那天下了一場很大的雨。", "「張偉」參加了通車典禮。"],
            "这座桥于二零一一年完工章伟参加了通车典礼",
        ),
        (
            "ja",
            ["私はネコが好きです。", "明日は雨が降るでしょう。", "駅まで歩いて行きます。"],
            "わたしはねこが好きです駅まであるいていきます",
        ),
        (
            "th",
            ["วันนี้อากาศดีมาก\n", "ฉันชอบกินข้าวผัดกุ้ง\n", "เราจะไปทะเลกัน"],
            "วันนี้อากาศดีมากเราจะไปทะเลกัน",
        ),
    ],
)
def test_languages_without_spaces(language, parts, speech):
    reply = aligned("".join(parts), speech, language)
    assert texts(reply["unspoken"]) == [parts[1].strip()]
    assert reply["text"] == parts[0].strip() + parts[2]


@pytest.mark.parametrize(
    ("script", "speech"),
    [
        (MIDDLE, OPENING),
        (MIDDLE, "|"),
        ("你好，欢迎收听今天的节目。", OPENING),
        (" ".join(sentences(200, 1)), " ".join(sentences(200, 2))),
    ],
    ids=["sentence", "silence", "language", "long"],
)
def test_an_unrelated_script_gets_no_times(script, speech):
    reply = aligned(script, speech)
    assert (reply["words"], texts(reply["unspoken"])) == ([], [script])
    assert "text_not_found" in codes(reply)


def test_an_excerpt_is_found_in_either():
    whole = sentences(400)
    excerpt = " ".join(whole[250:253])
    reply = aligned(" ".join(whole), excerpt)
    assert (reply["text"], codes(reply)) == (excerpt, ["text_unspoken"])
    reply = aligned(excerpt, " ".join(whole))
    assert [word["start"] for word in reply["words"]] == list(range(3000, 3036))


@pytest.mark.parametrize("lines", [sentences, lambda n: [MIDDLE] * n, lambda n: ["la"] * 9 * n])
def test_the_work_grows_with_the_length(monkeypatch, lines):
    work, table, extend = [], matching._score_table, anchors._Chains.extend

    def counted_table(rows, columns):
        work.append(len(rows.codes) * len(columns.codes))
        return table(rows, columns)

    def counted_extend(self, spoken, places):
        work.append(len(places))
        extend(self, spoken, places)

    monkeypatch.setattr(matching, "_score_table", counted_table)
    monkeypatch.setattr(anchors._Chains, "extend", counted_extend)
    totals = []
    for count in (40, 160):
        words = " ".join(lines(count)).split()
        speech = " ".join("zz" if at % 11 == 5 else word for at, word in enumerate(words))
        assert len(aligned(" ".join(words), speech)["words"]) == len(words)
        totals.append(sum(work) - sum(totals))
    assert totals[1] < 4.5 * totals[0]


def test_subtitles_break_at_paragraphs_and_have_no_markup():
    transcript = align(heard("a title say i hello"), "A title\n\nSay <i>{hello}")
    srt, vtt = (render(transcript, FormatOptions(TranscriptFormat(it))) for it in ("srt", "vtt"))
    assert srt.splitlines()[2::4] == ["A title", "Say ‹i›(hello)"]
    assert "Say &lt;i&gt;{hello}" in vtt


_PIECES = st.sampled_from(
    [*"aeé中カก1٣²&.:#[]()（）—«\u200b\u0301 \n", " the ", " twelve ", " 1,000 ", " | "]
)
_TEXTS = st.lists(_PIECES, max_size=30).map("".join)


@given(_TEXTS, _TEXTS, _TEXTS)
@example("：.1", "#", "e | [00:00:01")  # A number and the next word share a recognised one.
def test_every_word_is_timed_in_order_or_reported(shared, written, spoken):
    script = f"{shared} word {written}"
    assert [script[a:b] for a, b in word_spans(script)] == [w.strip() for w in split_words(script)]
    reply = aligned(script, " ".join(f"{spoken} {shared}".split()))
    edges = [edge for word in reply["words"] for edge in (word["start"], word["end"])]
    assert edges == sorted(edges)
    assert all(0 <= word["start"] < word["end"] <= reply["duration"] for word in reply["words"])
    for passage in reversed(reply["unspoken"]):
        before, after = script[: passage["offset"]], script[passage["offset"] :]
        assert after.startswith(passage["text"])
        script = before + after.removeprefix(passage["text"])
    assert "".join(script.split()) == "".join(reply["text"].split())
