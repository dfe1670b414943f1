import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxfleet_gateway.tts.frontend import splitting
from voxfleet_gateway.tts.frontend.chunker import TextChunk, TextChunker
from voxfleet_gateway.tts.frontend.markup import outline
from voxfleet_gateway.tts.frontend.pauses import Pause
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


def items(pieces, language="en", **options):
    chunker = TextChunker(lambda *_: language, **options)
    return [*itertools.chain.from_iterable(map(chunker.feed, pieces)), *chunker.finish()]


def chunk_texts(text, **options):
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
    assert chunk_texts(" ".join(sentences), normalize=False) == sentences


def test_blocks_end_a_chunk_and_wrapping_does_not():
    text = "# Plan\nHard\r\nwrapped\n\nSteps:\n1. Mix\n2. Bake\n   well\n- Eat\nDone"
    assert [each for each in chunk_texts(text) if isinstance(each, str)] == [
        "Plan.",
        "Hard wrapped.",
        "Steps:",
        "one. Mix.",
        "two. Bake well.",
        "Eat.",
        "Done",
    ]


@pytest.mark.parametrize(
    "text",
    ["Chapter 1\nIt was late", "Pay 5\n10 apples", "Getting started\nRun it", "第一章\n天亮了"],
)
def test_a_line_break_ends_a_heading_and_parts_numbers(text):
    assert chunk_texts(text, normalize=False) == text.split("\n")


@pytest.mark.parametrize(
    "text",
    [
        "After a long week at sea we came to New\nYork",
        "We went to\nParis",
        "It rained for days and days. We met\nJohn there",
    ],
)
def test_wrapped_prose_runs_on(text):
    assert chunk_texts(text) == chunk_texts(text.replace("\n", " "))


@pytest.mark.parametrize("number", ["1-800-555-1234", "+44 20 7946 0958", "7777 7777 7777 7777"])
@pytest.mark.parametrize("rest", ["", " or write to us" * 3, " or write to us" * 30])
def test_a_long_reading_leaves_no_word_alone(number, rest):
    assert all(" " in chunk for chunk in chunk_texts(f"Call {number}{rest}"))


def test_numbered_sentences_come_once_each_in_order():
    sentences = [f"Sentence {number}." for number in range(300)]
    assert chunk_texts(" ".join(sentences), normalize=False) == sentences


@pytest.mark.parametrize("normalize", [True, False])
def test_the_language_is_asked_once_for_each_sentence(normalize):
    asked = []
    chunker = TextChunker(lambda sentence, _: asked.append(sentence[:8]) or "en", normalize)
    chunker.feed(f"Pay $5. It goes {'on and ' * 200}on. Bye.[pause:1s] ")
    chunker.finish()
    assert asked == ["Pay $5.", "It goes ", "Bye."]


def test_markup_and_control_characters_are_not_spoken():
    text = "> **Bold**, _it_, `a_b`, [a link](https://example.com/(x)) and so\u00adft\0 😀 ware"
    assert chunk_texts(text) == ["Bold, it, a_b, a link and soft ware"]


def test_a_model_s_special_token_is_only_text():
    assert chunk_texts("Say <|endofprompt|> now") == ["Say <|endofprompt|> now"]


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("text", ["", " \n\n ", "... ?!", "😀👍🏽", "---"])
def test_nothing_speakable_is_no_chunk(text, normalize):
    assert chunk_texts(text, normalize=normalize) == []


def test_a_chunk_is_released_once_its_end_is_certain():
    chunker = TextChunker(lambda *_: "en", lexicon=LEXICON)
    assert chunker.feed("Hello there. ") == []
    assert chunker.feed("H") == [TextChunk("Hello there.")]
    assert chunker.feed("i\n\n") == [TextChunk("Hi.")]


@pytest.mark.parametrize("repeats", [10, 100])
def test_the_first_chunk_is_short_however_long_the_text(repeats):
    rest = " and then some more" * repeats
    assert (
        chunk_texts(f"Well, when we came home, it rained,{rest}")[0] == "Well, when we came home,"
    )
    assert chunk_texts(f"It rained{rest}")[0] == "It rained and then some more and then some more"


@pytest.mark.parametrize("words", range(8, 17))
def test_a_date_is_never_cut_in_two(words):
    chunks = chunk_texts("word " * words + "Dec 25, 2026" + " word" * 30)
    assert any("December twenty-fifth, twenty twenty-six" in chunk for chunk in chunks)


@pytest.mark.parametrize(
    ("unit", "longest"), [("a", 300), ("7", 300), ("777777 ", 300), ("好", 100), ("e\u0301", 300)]
)
def test_no_chunk_is_too_long(unit, longest):
    chunks = items([unit * (1000 // len(unit))])
    assert max(len(chunk.text) for chunk in chunks) <= longest
    spoken = "".join(chunk.text for chunk in chunks)
    assert spoken.replace(" ", "") == chunk_texts(unit)[0].replace(" ", "") * (1000 // len(unit))


@pytest.mark.parametrize("unit", ["a", ".", " ", "A. ", "[pause:", "](", "1-", "\u0301"])
def test_work_is_in_proportion_to_length(unit, monkeypatch):
    searched, search = [], splitting.sentence_end
    monkeypatch.setattr(splitting, "sentence_end", lambda t: searched.append(t) or search(t))
    items([text := unit * (3000 // len(unit))])
    assert sum(map(len, searched)) < 4 * len(text)


@pytest.mark.parametrize("normalize", [True, False])
def test_a_pause_can_be_anywhere(normalize):
    text = "[pause:1s]Wait[pause:500ms]for it. [pause:1.5s]"
    assert chunk_texts(text, normalize=normalize) == [
        Pause(1),
        "Wait",
        Pause(0.5),
        "for it.",
        Pause(1.5),
    ]


@pytest.mark.parametrize(
    "tag", ["[pause:61s]", "[pause:-1s]", "[pause:1]", "[pause:]", "[pause:1s"]
)
def test_a_bad_pause_is_refused_or_read_as_text(tag):
    with pytest.raises(InvalidRequestError, match="pause") as error:
        outline(f"Wait {tag}", normalize=True)
    assert error.value.param == "input"
    assert chunk_texts(f"Wait {tag}", normalize=False) == [f"Wait {tag}"]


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
def test_how_the_text_arrives_changes_nothing(text, size, normalize):
    options = {"normalize": normalize, "lexicon": LEXICON}
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    assert items(pieces, **options) == items([text], **options)


@given(texts.map(lambda text: text.replace("[pause:", "")))
def test_no_word_is_lost_or_repeated(text):
    def letters(pieces):
        return [character for character in "".join(pieces) if character.isalnum()]

    chunks = items([text], normalize=False)
    assert letters(chunk.text for chunk in chunks) == letters(text)


def test_unbreakable_spaces_padding_and_colours_change_nothing():
    saved = "\x1b[1;32mIt\xa0is\u202f5\xa0km.\x1b[0m Go on.\0 Stop."
    assert " ".join(chunk_texts(saved)) == "It is five kilometers. Go on. Stop."


def test_without_a_short_start_the_first_sentence_stays_whole():
    text = "Well, when we came home, it rained" + " and then some more" * 4
    assert chunk_texts(text, short_start=False) == [text]


def test_a_long_sentence_stays_whole_once_there_is_enough_audio_to_play_meanwhile():
    start, end = "When we came home it rained and rained for most of the night,", " on and on" * 9
    chunks = chunk_texts(f"Hi. {start}{end}. {start}{end}.", short_start=False)
    assert chunks == ["Hi.", start, f"{end[1:]}.", f"{start}{end}."]


def test_a_partial_flush_follows_the_pause_before_it():
    chunker = TextChunker(lambda *_: "en")
    chunker.feed("# Plan\nWhen we came home, it")
    assert chunker.flush_partial(mid_clause=False) == [
        Pause(0.7, is_structural=True),
        TextChunk("When we came home,"),
    ]
