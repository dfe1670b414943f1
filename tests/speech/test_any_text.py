"""Whatever the text, and however it arrives, it is cut into the same lines with nothing lost."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from voxfleet_gateway.tts.frontend import lengths
from voxfleet_gateway.tts.frontend.chunker import TextChunk, TextChunker

SIGNS = [
    *".,:;!?…。，、'\"()[]*_`|#>-–/%$€£¥&+~°½ \t\r\n",
    "\r\n",
    "\n\n",
    ". ",
    "](",
    "http://a.b",
]
WORDS = ["The", "and", "Dr", "km", "pm", "th", "May", "年", "第", "章", "百分", "e\u0301", "ß", "İ"]
UNSEEN = ["\u200b", "\u200d", "\ufe0f", "\u034f", "\ufdd0", "\ufdd1", "\x1b[0m", "\0", "\u2029"]
scraps = st.one_of(
    st.text(max_size=6),
    st.sampled_from(SIGNS),
    st.sampled_from([*WORDS, *UNSEEN, "[pause:1s]", "[pause:", "👩‍👧", "🇩🇪"]),
    st.text("0123456789", min_size=1, max_size=4),
    st.characters(categories=["Nd", "No", "Nl", "Sc", "Mn"]),
)
runs = st.builds(lambda scrap, times: scrap * times, scraps, st.sampled_from([1] * 12 + [20, 150]))
texts = st.lists(runs, min_size=5, max_size=40).map("".join)
sizes = st.lists(st.integers(1, 30), min_size=1, max_size=5)
languages = st.sampled_from(["en", "zh", "", "de"])
lexicons = st.dictionaries(scraps.filter(str.strip), scraps, max_size=4)


def pieces(text, sizes):
    starts = itertools.takewhile(len(text).__gt__, itertools.accumulate(itertools.cycle(sizes)))
    return [text[start:end] for start, end in itertools.pairwise([0, *starts, None])]


def read(chunks, language="en", hurried=False, **options):
    script, items = TextChunker(lambda _: language, **options), []
    for chunk in chunks:
        items += script.feed(chunk)
        items += script.hurry(mid_clause=True) if hurried else []
    return items + script.finish()


def letters(text):
    return "".join(filter(str.isalnum, text))


@settings(max_examples=100)
@given(texts, sizes, languages, lexicons)
def test_the_lines_are_the_same_however_the_text_arrives(text, sizes, language, lexicon):
    whole = read([text], language, lexicon=lexicon)
    assert read(pieces(text, sizes), language, lexicon=lexicon) == whole
    lines = [item for item in whole if isinstance(item, TextChunk)]
    assert all(letters(line.text) for line in lines)
    ends = [0, *(line.end for line in lines), len(text)]
    assert ends == sorted(ends)


@given(texts.filter(lambda text: "[pause:" not in text), sizes, st.booleans())
def test_no_letter_is_lost_or_repeated_even_in_a_hurry(text, sizes, hurried):
    lines = read(pieces(text, sizes), hurried=hurried, normalize=False)
    assert letters("".join(line.text for line in lines)) == letters(text)


@given(texts, sizes, languages)
def test_little_is_held_back_and_no_line_is_too_long(text, sizes, language):
    """Each line is decided from what is held, so this also bounds the work for each."""
    script, widest = TextChunker(lambda _: language), lengths.LATER_LINE.width
    for chunk in pieces(text, sizes):
        lines = [item for item in script.feed(chunk) if isinstance(item, TextChunk)]
        assert script.held_width <= widest + lengths.LOOKAHEAD
        assert all(lengths.width_of(line.text) <= widest for line in lines)
