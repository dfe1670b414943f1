"""Matches a script's words with recognised ones, letter by letter.

Between two cuts it is Needleman-Wunsch with one more move: either side may skip any number of whole
words, and pays only for where the skip starts and ends. So a misspelt name is matched, which costs
less than skipping it on both sides, and a sentence that was replaced by another is not.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.asr.alignment.anchors import find_cuts
from voxfleet_gateway.asr.alignment.tokens import LETTER, Tokens

_MAX_CELLS = 4_000_000
_MISMATCH = LETTER
_NEVER = 1 << 28
_PLACE_BONUS = np.array([[(a & b).bit_count() for b in range(4)] for a in range(4)])
"""For letters that both start or both end a word. Without it, "was" matches "was past" two ways."""


@dataclass
class Matching:
    links: list[tuple[int, int, int]] = field(default_factory=list)
    """A script's word, a recognised word, and how many of their letters are paired. In order."""
    spoken: set[int] = field(default_factory=set)
    """The script's words that are not skipped. The recogniser may have missed some altogether."""
    scripted: set[int] = field(default_factory=set)
    """The same for the recognised words."""


def match(script: Tokens, speech: Tokens) -> Matching:
    matching = Matching()
    cuts = [(0, 0), *find_cuts(script, speech), (len(script.items), len(speech.items))]
    for (a, b), (a_stop, b_stop) in itertools.pairwise(cuts):
        written, heard = range(a, a_stop), range(b, b_stop)
        if len(written) == len(heard) and all(
            script.items[i].letters == speech.items[j].letters
            for i, j in zip(written, heard, strict=True)
        ):
            matching.links += [(i, i - a + b, len(script.items[i].letters)) for i in written]
            matching.spoken.update(written)
            matching.scripted.update(heard)
        elif written and heard:
            _match_letters(script, written, speech, heard, matching)
    return matching


def _match_letters(
    script: Tokens, written: range, speech: Tokens, heard: range, matching: Matching
) -> None:
    shorter = min(_length(script, written), _length(speech, heard))
    most = max(_MAX_CELLS // shorter, int(_MAX_CELLS**0.5))
    left = _Letters(script, _ends_of(script, written, most))
    right = _Letters(speech, _ends_of(speech, heard, most))
    if len(left.codes) <= len(right.codes):  # A row is one step of NumPy, so few are quicker.
        path = _best_path(left, right)
    else:
        path = [(i, j) for j, i in _best_path(right, left)]
    pairs = Counter((left.words[i], right.words[j]) for i, j in path if min(i, j) >= 0)
    # A word that was recognised exactly has no letters to spare for its neighbours.
    exact = {j: i for i, j in pairs if script.items[i].letters == speech.items[j].letters}
    matching.links += [(i, j, count) for (i, j), count in pairs.items() if exact.get(j, i) == i]
    matching.spoken.update(left.words[i] for i, _ in path if i >= 0)
    matching.scripted.update(right.words[j] for _, j in path if j >= 0)


def _length(tokens: Tokens, words: range) -> int:
    return sum(len(tokens.items[at].letters) for at in words)


def _ends_of(tokens: Tokens, words: range, most: int) -> Sequence[int]:
    """About `most` letters. A long stretch had no seeds, so only its ends can have been spoken."""
    if _length(tokens, words) <= most:
        return words

    def count(order: range) -> int:
        totals = itertools.accumulate(len(tokens.items[at].letters) for at in order)
        return sum(1 for _ in itertools.takewhile(lambda total: total <= most // 2, totals))

    return [*words[: count(words)], *words[len(words) - count(words[::-1]) :]]


class _Letters:
    def __init__(self, tokens: Tokens, words: Sequence[int]) -> None:
        items = [tokens.items[at] for at in words]
        lengths = [len(it.letters) for it in items]
        self.words: list[int] = np.repeat(words, lengths).tolist()
        text = "".join(it.letters for it in items)
        self.codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
        self.gains = np.array([weight for it in items for weight in it.weights], np.int32)
        # A number can be read in many ways, so its letters cost little to leave out.
        is_number = np.repeat([it.is_number for it in items], lengths)
        self.gaps = np.where(is_number, self.gains // LETTER, self.gains)
        self.edges = np.full(len(text) + 1, _NEVER, np.int32)
        """The cost of starting or ending a skip before each letter, and after the last."""
        self.edges[np.cumsum([0, *lengths])] = [
            tokens.boundaries[at] for at in (*words, words[-1] + 1)
        ]
        is_edge = self.edges < _NEVER
        self.places = is_edge[:-1] + 2 * is_edge[1:]
        """Bits for the first and the last letter of a word."""


def _score_table(rows: _Letters, columns: _Letters) -> NDArray[np.int32]:
    """The best score of each pair of prefixes."""
    table = np.empty((len(rows.codes) + 1, len(columns.codes) + 1), np.int32)
    gaps = np.cumsum([0, *columns.gaps], dtype=np.int32)
    in_word = np.where(columns.edges < _NEVER, 0, _NEVER).astype(np.int32)
    gains = (columns.gains + _PLACE_BONUS[:, columns.places]).astype(np.int32)
    skipping = np.full(len(gaps), -_NEVER, np.int32)
    for at, edge in enumerate(rows.edges.tolist()):
        if at:
            above, is_same = table[at - 1], columns.codes == rows.codes[at - 1]
            row = above - rows.gaps[at - 1]
            paired = above[:-1] + np.where(is_same, gains[rows.places[at - 1]], -_MISMATCH)
            np.maximum(row[1:], paired, out=row[1:])
        else:
            row = -gaps
        if edge < _NEVER:
            row = np.maximum(row, skipping - edge - in_word)
        row = np.maximum.accumulate(row + gaps) - gaps
        if edge < _NEVER:
            row = np.maximum(row, np.maximum.accumulate(row - columns.edges) - columns.edges)
            row = np.maximum.accumulate(row + gaps) - gaps
            np.maximum(skipping, row - edge, out=skipping)
        table[at] = row
    return table


def _best_path(rows: _Letters, columns: _Letters) -> list[tuple[int, int]]:
    """The letters that are not skipped, in pairs. One that has no partner is paired with -1."""
    table, path = _score_table(rows, columns), []
    i, j = len(rows.codes), len(columns.codes)
    while i or j:
        score, gain = table[i, j], -_MISMATCH
        if rows.codes[i - 1] == columns.codes[j - 1]:
            gain = rows.gains[i - 1] + _PLACE_BONUS[rows.places[i - 1], columns.places[j - 1]]
        if i and j and table[i - 1, j - 1] + gain == score:
            i, j = i - 1, j - 1
            path.append((i, j))
        elif i and table[i - 1, j] - rows.gaps[i - 1] == score:
            path.append((i := i - 1, -1))
        elif j and table[i, j - 1] - columns.gaps[j - 1] == score:
            path.append((-1, j := j - 1))
        elif len(starts := np.flatnonzero(table[:i, j] - rows.edges[:i] == score + rows.edges[i])):
            i = int(starts[0])
        else:
            j = int(np.argmax(table[i, :j] - columns.edges[:j]))
    return path[::-1]
