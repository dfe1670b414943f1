"""Whatever the text, and however it arrives, it gives the same chunks with nothing lost."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from voxfleet_gateway.tts.frontend import splitting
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
INVISIBLE = ["\u200b", "\u200d", "\ufe0f", "\u034f", "\ufdd0", "\ufdd1", "\x1b[0m", "\0", "\u2029"]
fragments = st.one_of(
    st.text(max_size=6),
    st.sampled_from(SIGNS),
    st.sampled_from([*WORDS, *INVISIBLE, "[pause:1s]", "[pause:", "👩‍👧", "🇩🇪"]),
    st.text("0123456789", min_size=1, max_size=4),
    st.characters(categories=["Nd", "No", "Nl", "Sc", "Mn"]),
)
runs = st.builds(
    lambda scrap, times: scrap * times, fragments, st.sampled_from([1] * 12 + [20, 150])
)
texts = st.lists(runs, min_size=5, max_size=40).map("".join)
sizes = st.lists(st.integers(1, 30), min_size=1, max_size=5)
languages = st.sampled_from(["en", "zh", "", "de"])
lexicons = st.dictionaries(fragments.filter(str.strip), fragments, max_size=4)


def pieces(text, sizes):
    starts = itertools.takewhile(len(text).__gt__, itertools.accumulate(itertools.cycle(sizes)))
    return [text[start:end] for start, end in itertools.pairwise([0, *starts, None])]


def read(parts, language="en", flush=False, **options):
    chunker, items = TextChunker(lambda *_: language, **options), []
    for part in parts:
        items += chunker.feed(part)
        items += chunker.flush_partial(mid_clause=True) if flush else []
    return items + chunker.finish()


def letters(text):
    return "".join(filter(str.isalnum, text))


@settings(max_examples=100)
@given(texts, sizes, languages, lexicons)
def test_the_chunks_are_the_same_however_the_text_arrives(text, sizes, language, lexicon):
    whole = read([text], language, lexicon=lexicon)
    assert read(pieces(text, sizes), language, lexicon=lexicon) == whole
    chunks = [item for item in whole if isinstance(item, TextChunk)]
    assert all(letters(chunk.text) for chunk in chunks)
    ends = [0, *(chunk.end for chunk in chunks), len(text)]
    assert ends == sorted(ends)


@given(texts.filter(lambda text: "[pause:" not in text), sizes, st.booleans())
def test_no_letter_is_lost_or_repeated_even_with_partial_flushes(text, sizes, flush):
    chunks = read(pieces(text, sizes), flush=flush, normalize=False)
    assert letters("".join(chunk.text for chunk in chunks)) == letters(text)


@given(texts, sizes, languages)
def test_little_is_buffered_and_no_chunk_is_too_long(text, sizes, language):
    """Each chunk is decided from the buffer, so this also bounds the work for each."""
    chunker, widest = TextChunker(lambda *_: language), splitting.LATER_CHUNK.width
    for part in pieces(text, sizes):
        chunks = [item for item in chunker.feed(part) if isinstance(item, TextChunk)]
        assert chunker.buffered_width <= widest + splitting.LOOKAHEAD
        assert all(splitting.width_of(chunk.text) <= widest for chunk in chunks)
