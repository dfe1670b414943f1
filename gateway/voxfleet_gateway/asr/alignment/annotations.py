"""Speakers' labels, stage directions, timestamps and headings: text that is seldom spoken.

Their form only makes them candidates, since "Remember:" looks like "Mary:". One is taken out of the
script unless the recogniser wrote words for it that no other text accounts for.
"""

import bisect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from rapidfuzz.distance import Indel

from voxfleet_gateway.asr.alignment.matching import Matching
from voxfleet_gateway.asr.alignment.timing import consecutive
from voxfleet_gateway.asr.alignment.tokens import LETTER, Boundary, Script, Tokens

_MAX_WORDS, _MAX_CHARS = 6, 60
"""Of a label or a heading."""
_TIME = r"\d{1,3}(?::\d\d){1,3}(?:[.,]\d{1,3})?"
_TIMES = rf"{_TIME}(?: *(?:-+>?|–) *{_TIME})?"
_LINE_START = r"(?<![^\r\n])[ \t]*"
_MARKUP = re.compile(
    rf"\({_TIMES}\)|{_LINE_START}{_TIMES}(?!\S| [a-z])|(?<!\S)\d\d:\d\d:\d\d(?!\S)"
    r"|(?!(?<=[a-z])\[[a-z]{1,3}\]|\[[A-Za-z]\][a-z])\[[^][]{1,300}\]"  # Not walk[ed] or [T]he.
    r"|【[^【】]{1,300}】|\{[^{}]{1,300}\}|</?[^\W\d][^<>]{0,60}>"
    r"|(?P<prose>(?<!\w)\((?:[^()]|\([^()]{1,60}\)){1,300}\)|（[^（）]{1,300}）"
    rf"|{_LINE_START}{_TIMES}(?= [a-z]))"  # It may begin a sentence: "10:30 is too late."
)
_UNSPACED_LABEL = re.compile(rf"{_LINE_START}\w[\w ]{{0,30}}:(?=[^\W\d_])")
_LABEL_END = re.compile(r"[:：][\s*_>–—-]*$")
_PUNCTUATED = re.compile(r"[.!?…,;。！？，、；؟।]\W*$")
_CHANCE_LETTERS = 1.2
"""A short text must be recognised more exactly than a long one: "oh" is half of "John"."""


class Kind(Enum):
    LABEL = auto()
    MARKUP = auto()
    PROSE = auto()
    """Often spoken, so it is enough that some speech is in its place."""


class Annotation(NamedTuple):
    words: range
    kind: Kind


def annotation_edges(text: str) -> list[int]:
    """Offsets that end a word even without a space, as in "[00:12]Hello"."""
    edges = [edge for found in _MARKUP.finditer(text) for edge in found.span()]
    return sorted({*edges, *(found.end() for found in _UNSPACED_LABEL.finditer(text))})


def find_annotations(script: Script, tokens: Tokens) -> Iterator[Annotation]:
    """No two overlap."""
    taken: set[int] = set()
    forms = _markup(script, tokens), _labels(script, tokens), _headings(script, tokens)
    for words, kind in itertools.chain(*forms):
        for run in consecutive([at for at in words if at not in taken]):
            taken.update(run)
            yield Annotation(run, kind)


def _markup(script: Script, tokens: Tokens) -> Iterator[Annotation]:
    for found in _MARKUP.finditer(script.text):
        if any(map(str.isalnum, found[0])):
            first = bisect.bisect_right(script.ends, found.start())
            words = range(first, bisect.bisect_left(script.starts, found.end()))
            # The letters of "(5 kg)" say little about how it sounds.
            items = tokens.items[words.start : words.stop]
            is_prose = found["prose"] and any(it.has_digits or it.is_abbreviation for it in items)
            yield Annotation(words, Kind.PROSE if is_prose else Kind.MARKUP)


def _labels(script: Script, tokens: Tokens) -> Iterator[Annotation]:
    first = 0
    for at in range(len(script)):
        if tokens.boundaries[at] <= Boundary.LINE:
            first = at
        words = range(first, at + 1)
        if (text := _short_text(script, words)) and _LABEL_END.search(text):
            yield Annotation(words, Kind.LABEL)


def _headings(script: Script, tokens: Tokens) -> Iterator[Annotation]:
    has_lower_case = not script.text.isupper()
    for words in script.lines():
        text = _short_text(script, words)
        is_marked = script.text[script.starts[words.start]] == "#"
        if is_marked or (has_lower_case and text.isupper() and not _PUNCTUATED.search(text)):
            yield Annotation(words, Kind.MARKUP)
        elif text and tokens.boundaries[words.start] <= Boundary.SENTENCE:
            is_turn = ":" in text and not text.istitle()
            if not is_turn and not _PUNCTUATED.search(text):
                yield Annotation(words, Kind.PROSE)


def _short_text(script: Script, words: range) -> str:
    """Empty if it is too long for a label or a heading."""
    start, end = script.starts[words.start], script.ends[words[-1]]
    text = script.text[start:end] if end - start <= _MAX_CHARS else ""
    return text if len(_MARKUP.sub("", text).split()) <= _MAX_WORDS else ""


def unheard(
    annotations: Sequence[Annotation], script: Tokens, speech: Tokens, matching: Matching
) -> Iterator[Annotation]:
    claims: dict[int, Counter[int]] = defaultdict(Counter)
    for written, heard, count in matching.links:
        claims[heard][written] = count
    owned: dict[int, list[int]] = defaultdict(list)
    for heard, counts in claims.items():
        owned[max(counts, key=counts.__getitem__)].append(heard)
    annotated = {at for words, _ in annotations for at in words}

    def likeness(words: Iterable[int], heard: str) -> float:
        return Indel.normalized_similarity(_letters(script, words), heard)

    for annotation in annotations:
        words, kind = annotation
        heard_letters = _letters(speech, (it for at in words for it in owned.get(at, ())))
        letters = sum(script.items[at].weight for at in words) / LETTER
        needed = 0 if kind is Kind.PROSE else min(1, 0.5 + _CHANCE_LETTERS / letters)
        # In "Mary?\nMARY: Yes.", the label may have taken the question's word.
        before = range(max(0, words.start - len(words)), words.start)
        after = range(words.stop, min(len(script.items), words.stop + len(words)))
        rivals = (
            [at for at in side if at not in owned and at not in annotated]
            for side in (before, after)
        )
        own = likeness(words, heard_letters)
        if (
            not heard_letters
            or own < needed
            or any(rival and likeness(rival, heard_letters) >= own for rival in rivals)
        ):
            yield annotation


def _letters(tokens: Tokens, words: Iterable[int]) -> str:
    return "".join(tokens.items[at].letters for at in words)


def without(script: Tokens, annotations: Sequence[Annotation]) -> tuple[list[int], Tokens]:
    """The other words, as their places in `script` and as tokens. A turn becomes a paragraph."""
    boundaries = list(script.boundaries)
    for words, kind in annotations:
        if kind is Kind.LABEL:
            boundaries[words.start] = Boundary.PARAGRAPH
    dropped = {at for words, _ in annotations for at in words}
    kept = [at for at in range(len(script.items)) if at not in dropped]
    gaps = itertools.pairwise([-1, *kept, len(script.items)])
    between = [min(boundaries[before + 1 : after + 1]) for before, after in gaps]
    return kept, Tokens([script.items[at] for at in kept], between)
