import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxfleet_gateway.tts.frontend import chunker as script_module
from voxfleet_gateway.tts.frontend.chunker import Pause, TextChunk, TextChunker
from voxfleet_gateway.tts.frontend.pauses import PauseFinder
from voxfleet_shared.errors import InvalidRequestError

LEXICON = {
    "C++": "see plus plus",
    "Node.js": "node jay ess",
    "St. John": "Sinjin",
    "St. John Street": "the street",
    "sql": "sequel",
    "SQL": "ess queue ell",
    "US": "sql",
    "重庆": "崇庆",
    "a.*": "star",
}


def items(chunks, language="en", **options):
    script = TextChunker(lambda _: language, **options)
    return [*itertools.chain.from_iterable(map(script.feed, chunks)), *script.finish()]


def said(text, **options):
    return [item.text if isinstance(item, TextChunk) else item for item in items([text], **options)]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. J. K. Lee paid 3.50 at 5 p.m. on Monday.", "See No. 5, e.g. This one."],
        ["We left the U.S.", "Then the U.S. Army came."],
        ["Open example.com/a.B?c=1.", "Really?!", "yes... maybe."],
        ['"Stop!" he said.', '"Why?"', "Nobody knew."],
        ["1. First item.", "Sentence 12.", "Sentence 13."],
        ["Er kam am 3. Oktober.", "« Bonjour ! » dit-il."],
        ["他说：“你好！”", "そうです。", "यह है।", "هل أنت؟", "Да.", "네."],
    ],
)
def test_text_is_split_at_sentences_and_nowhere_else(sentences):
    assert said(" ".join(sentences), normalize=False) == sentences


def test_blocks_end_a_line_and_wrapping_does_not():
    text = "# Plan\nHard\r\nwrapped\n\nSteps:\n1. Mix\n2. Bake\n   well\n- Eat\nDone"
    assert said(text) == [
        "Plan",
        "Hard wrapped",
        "Steps:",
        "one. Mix",
        "two. Bake well",
        "Eat",
        "Done",
    ]


@pytest.mark.parametrize(
    "text",
    ["Chapter 1\nIt was late", "Pay 5\n10 apples", "Getting started\nRun it", "第一章\n天亮了"],
)
def test_a_line_break_ends_a_heading_and_parts_numbers(text):
    assert said(text, normalize=False) == text.split("\n")


@pytest.mark.parametrize(
    "text",
    [
        "After a long week at sea we came to New\nYork",
        "We went to\nParis",
        "It rained for days and days. We met\nJohn there",
    ],
)
def test_wrapped_prose_runs_on(text):
    assert said(text) == said(text.replace("\n", " "))


@pytest.mark.parametrize("number", ["1-800-555-1234", "+44 20 7946 0958", "7777 7777 7777 7777"])
@pytest.mark.parametrize("rest", ["", " or write to us" * 3, " or write to us" * 30])
def test_a_long_reading_leaves_no_word_alone(number, rest):
    assert all(" " in line for line in said(f"Call {number}{rest}"))


def test_numbered_sentences_come_once_each_in_order():
    sentences = [f"Sentence {number}." for number in range(300)]
    assert said(" ".join(sentences), normalize=False) == sentences


@pytest.mark.parametrize("normalize", [True, False])
def test_the_language_is_asked_once_for_each_sentence(normalize):
    asked = []
    script = TextChunker(lambda sentence: asked.append(sentence[:8]) or "en", normalize)
    script.feed(f"Pay $5. It goes {'on and ' * 200}on. Bye.[pause:1s] ")
    script.finish()
    assert asked == ["Pay $5.", "It goes ", "Bye."]


def test_markup_and_control_characters_are_not_spoken():
    text = "> **Bold**, _it_, `a_b`, [a link](https://example.com/(x)) and so\u00adft\0 😀 ware"
    assert said(text) == ["Bold, it, a_b, a link and soft ware"]


def test_a_model_s_special_token_is_only_text():
    assert said("Say <|endofprompt|> now") == ["Say <|endofprompt|> now"]


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("text", ["", " \n\n ", "... ?!", "😀👍🏽", "---"])
def test_nothing_speakable_is_no_line(text, normalize):
    assert said(text, normalize=normalize) == []


def test_a_line_is_released_once_its_end_is_certain():
    script = TextChunker(lambda _: "en", lexicon=LEXICON)
    assert script.feed("Hello there. ") == []
    assert script.feed("H") == [TextChunk("Hello there.")]
    assert script.feed("i\n\n") == [TextChunk("Hi")]


@pytest.mark.parametrize("repeats", [10, 100])
def test_the_first_line_is_short_however_long_the_text(repeats):
    rest = " and then some more" * repeats
    assert said(f"Well, when we came home, it rained,{rest}")[0] == "Well, when we came home,"
    assert said(f"It rained{rest}")[0] == "It rained and then some more and then some more"


@pytest.mark.parametrize("words", range(8, 17))
def test_a_date_is_never_cut_in_two(words):
    lines = said("word " * words + "Dec 25, 2026" + " word" * 30)
    assert any("December twenty-fifth, twenty twenty-six" in line for line in lines)


@pytest.mark.parametrize(
    ("unit", "longest"), [("a", 300), ("7", 300), ("777777 ", 300), ("好", 100), ("e\u0301", 300)]
)
def test_no_line_is_too_long(unit, longest):
    lines = items([unit * (1000 // len(unit))])
    assert max(len(line.text) for line in lines) <= longest
    spoken = "".join(line.text for line in lines)
    assert spoken.replace(" ", "") == said(unit)[0].replace(" ", "") * (1000 // len(unit))


@pytest.mark.parametrize("unit", ["a", ".", " ", "A. ", "[pause:", "](", "1-", "\u0301"])
def test_work_is_in_proportion_to_length(unit, monkeypatch):
    searched, search = [], script_module.sentence_end
    monkeypatch.setattr(script_module, "sentence_end", lambda t: searched.append(t) or search(t))
    items([text := unit * (3000 // len(unit))])
    assert sum(map(len, searched)) < 4 * len(text)


@pytest.mark.parametrize("normalize", [True, False])
def test_a_pause_can_be_anywhere(normalize):
    text = "[pause:1s]Wait[pause:500ms]for it. [pause:1.5s]"
    assert said(text, normalize=normalize) == [Pause(1), "Wait", Pause(0.5), "for it.", Pause(1.5)]


@pytest.mark.parametrize(
    "tag", ["[pause:61s]", "[pause:-1s]", "[pause:1]", "[pause:]", "[pause:1s"]
)
def test_a_bad_pause_is_refused_or_read_as_text(tag):
    with pytest.raises(InvalidRequestError, match="pause") as error:
        list(PauseFinder(strict=True).feed(f"Wait {tag}", closing=True))
    assert error.value.param == "input"
    assert said(f"Wait {tag}", normalize=False) == [f"Wait {tag}"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("C++17 and Node.js.", "see plus plus seventeen and node jay ess."),
        ("St. John, St.\nJohn Street", "Sinjin, the street"),
        ("sql Sql SQL mysql sqlite", "sequel sequel ess queue ell mysql sqlite"),
        ("US us", "sql us"),
        ("去重庆吧", "去崇庆吧"),
        ("ab a.*", "ab star"),
    ],
)
def test_the_lexicon_is_applied_once_to_whole_words(written, expected):
    assert items([written], lexicon=LEXICON) == [TextChunk(expected)]


fragments = st.sampled_from(
    [
        *' \n.!?,"”»。．！好*#-|[]😀\u0301',
        *(
            ". ",
            "\n\n",
            "\n1. ",
            "\n- ",
            "Dr. ",
            "No. ",
            "U.S. ",
            "The ",
            "word ",
            "A",
            "12",
            "$3.50",
        ),
        *("[pause:1s]", "[pause:", "](", "St. John", " Street", "sql", "and so on " * 9, "7" * 70),
    ]
)
texts = st.lists(fragments, min_size=10, max_size=40).map("".join)


@given(texts, st.integers(1, 9), st.booleans())
def test_chunking_changes_nothing(text, size, normalize):
    options = {"normalize": normalize, "lexicon": LEXICON}
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    assert items(chunks, **options) == items([text], **options)


@given(texts.map(lambda text: text.replace("[pause:", "")))
def test_no_word_is_lost_or_repeated(text):
    def letters(pieces):
        return [character for character in "".join(pieces) if character.isalnum()]

    lines = items([text], normalize=False)
    assert letters(line.text for line in lines) == letters(text)


def test_unbreakable_spaces_padding_and_colours_change_nothing():
    saved = "\x1b[1;32mIt\xa0is\u202f5\xa0km.\x1b[0m Go on.\0 Stop."
    assert " ".join(said(saved)) == "It is five kilometers. Go on. Stop."
