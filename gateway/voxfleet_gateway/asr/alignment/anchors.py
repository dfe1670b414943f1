"""Seed and chain: finds the places at which a long alignment can be cut into short ones.

A seed is a run of letters that starts a word in both texts. The chain is the best series of seeds
that advances in both. A skip costs the same however long it is, so a passage that occurs twice is
matched whole, and not partly in each place.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from voxfleet_gateway.asr.alignment.tokens import LETTER, Tokens

_SEED = 10 * LETTER
_SKIP_COST = 20 * LETTER
"""More than unrelated texts have in common by chance."""
_MAX_CANDIDATES = 12
"""For each seed, so that a text of repetitions takes linear time too."""
_BAND = 16 * LETTER
"""Seeds whose diagonals are further apart have a skip between them."""
_MARGIN = 80 * LETTER
"""No cut is this near a skip, whose edges only the letters can place."""


class _Anchor(NamedTuple):
    score: float
    written: int
    spoken: int
    diagonal: int
    previous: "_Anchor | None"


def find_cuts(script: Tokens, speech: Tokens) -> list[tuple[int, int]]:
    """Pairs of a script's word and a recognised word that start together, in order."""
    offsets = _offsets(speech)
    runs: list[list[tuple[int, int]]] = []
    last: tuple[int, int] | None = None
    for written, spoken, diagonal in _best_chain(script, speech):
        at = offsets[spoken]
        if not last or abs(diagonal - last[0]) > _BAND // 2 or at - last[1] > _MARGIN:
            runs.append([])
        runs[-1].append((written, spoken))
        last = diagonal, at
    cuts = []
    for run in runs:
        low, high = offsets[run[0][1]] + _MARGIN, offsets[run[-1][1]] - _MARGIN
        cuts += [it for it in run if low <= offsets[it[1]] <= high] or [run[len(run) // 2]]
    return cuts


def _offsets(tokens: Tokens) -> list[int]:
    return [0, *itertools.accumulate(token.weight for token in tokens.items)]


def _seeds(tokens: Tokens) -> Iterator[str]:
    """One for each word, but for the last few."""
    items = tokens.items
    for first in range(len(items)):
        seed, lacking, at = "", _SEED, first
        while at < len(items) and items[at].weight < lacking:
            seed, lacking, at = seed + items[at].letters, lacking - items[at].weight, at + 1
        if at == len(items):
            return
        yield seed + items[at].letters[: -(-lacking // items[at].weights[0])]


def _best_chain(script: Tokens, speech: Tokens) -> list[tuple[int, int, int]]:
    seeds = list(_seeds(speech))
    spoken_at: dict[str, list[int]] = defaultdict(list)
    for at, seed in enumerate(seeds):
        spoken_at[seed].append(at)
    written_at: dict[str, list[int]] = defaultdict(list)
    for at, seed in enumerate(_seeds(script)):
        if seed in spoken_at:
            written_at[seed].append(at)
    chains = _Chains(script, speech)
    for spoken, seed in enumerate(seeds):
        if places := written_at.get(seed):
            share = bisect.bisect_left(spoken_at[seed], spoken) / len(spoken_at[seed])
            chains.extend(spoken, _candidates(places, share, chains.best, spoken))
    chain, anchor = [], chains.best
    if anchor and anchor.score >= _SKIP_COST:
        while anchor:
            chain.append((anchor.written, anchor.spoken, anchor.diagonal))
            anchor = anchor.previous
    return chain[::-1]


def _candidates(
    places: Sequence[int], share: float, best: _Anchor | None, spoken: int
) -> Sequence[int]:
    """Of many places: those that follow the best chain, those in step with it, and those as far
    through their occurrences as the spoken seed is."""
    if len(places) <= _MAX_CANDIDATES:
        return places
    count = _MAX_CANDIDATES // 3
    ends = (best.written + 1, best.written + spoken - best.spoken) if best else (0,)
    middles = (*(bisect.bisect_left(places, it) for it in ends), round(share * len(places)))
    firsts = (max(0, middle - 1) for middle in middles)
    return sorted({place for first in firsts for place in places[first : first + count]})


class _Chains:
    """The chains so far. Seeds must come in the order in which they are spoken."""

    def __init__(self, script: Tokens, speech: Tokens) -> None:
        self._script, self._speech = script, speech
        self._written_offsets, self._spoken_offsets = _offsets(script), _offsets(speech)
        self._by_band: dict[int, _Anchor] = {}
        """The latest anchor on each band of diagonals."""
        self._frontier: list[_Anchor] = []
        """Rising in place and in score: each is the best that ends no later in the script."""

    @property
    def best(self) -> _Anchor | None:
        return self._frontier[-1] if self._frontier else None

    def extend(self, spoken: int, places: Sequence[int]) -> None:
        anchors = [self._anchor(written, spoken) for written in places]
        for anchor in sorted(anchors, key=lambda it: it.score):
            self._by_band[anchor.diagonal // _BAND] = anchor
            first = stop = self._count_before(anchor.written + 1)
            if first and self._frontier[first - 1].score >= anchor.score:
                continue
            while stop < len(self._frontier) and self._frontier[stop].score <= anchor.score:
                stop += 1
            self._frontier[self._count_before(anchor.written) : stop] = [anchor]

    def _count_before(self, written: int) -> int:
        return bisect.bisect_left(self._frontier, written, key=lambda it: it.written)

    def _anchor(self, written: int, spoken: int) -> _Anchor:
        offset = self._spoken_offsets[spoken]
        diagonal = self._written_offsets[written] - offset
        # As with the letters, a skip had better end where a sentence starts, and after a pause.
        edge = (self._script.boundaries[written] + self._speech.boundaries[spoken]) / 2
        score, previous = -edge, None
        if count := self._count_before(written):
            far = self._frontier[count - 1]
            if far.score - _SKIP_COST - edge > score:
                score, previous = far.score - _SKIP_COST - edge, far
        for band in range(diagonal // _BAND - 1, diagonal // _BAND + 2):
            if (near := self._by_band.get(band)) and near.written < written:
                distance = offset - self._spoken_offsets[near.spoken]
                cost = abs(diagonal - near.diagonal) / 2 + max(0, distance - 2 * _SEED) / 8
                if near.score - cost > score:
                    score, previous = near.score - cost, near
        gain = min(self._speech.items[spoken].weight, _SEED)
        return _Anchor(score + gain, written, spoken, diagonal, previous)
