"""Cuts a passage into turns, each one speaker's."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from voxfleet_gateway.asr.timing import Interval
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_shared.transcription import Segment

_LONGEST_PAUSE_S = 2.0
_REACH_S = 1.0
"""Speech without words, such as a laugh or an "um", belongs to a turn that is this near."""


def turns(
    passage: Passage,
    speakers: Sequence[str],
    phrases: Sequence[Interval] = (),
    longest_pause_s: float = _LONGEST_PAUSE_S,
) -> list[Passage]:
    """`speakers` has one for each word, and `phrases` are where there is speech."""
    words = passage.words
    cuts = [
        at
        for at in range(1, len(words))
        if speakers[at] != speakers[at - 1] or words[at].start - words[at - 1].end > longest_pause_s
    ]
    middles = [(words[at - 1].end + words[at].start) / 2 for at in cuts]
    limits = itertools.pairwise([passage.start, *middles, passage.end])
    parts = []
    for (first, stop), room in zip(itertools.pairwise([0, *cuts, len(words)]), limits, strict=True):
        start, end = _widened((words[first].start, words[stop - 1].end), phrases, room)
        part = _part(passage, first, stop)
        parts.append(replace(part, start=start, end=end, speaker=speakers[first]))
    return parts


def _widened(turn: Interval, phrases: Sequence[Interval], room: Interval) -> Interval:
    start, end = turn
    inside = [(max(a, room[0]), min(b, room[1])) for a, b in phrases if a < room[1] and b > room[0]]
    for a, b in inside:
        end = max(end, b) if a <= end + _REACH_S else end
    for a, b in reversed(inside):
        start = min(start, a) if b >= start - _REACH_S else start
    return round(start, 3), round(end, 3)


def _part(passage: Passage, first: int, stop: int) -> Passage:
    """Tokens that no word owns are shared out in proportion to the text."""
    words, result = passage.words, passage.result
    sizes = [len(word.tokens) or len(word.text.encode()) for word in words]
    edges = [0, *itertools.accumulate(sizes)]

    def share(items: Sequence[Any]) -> Sequence[Any]:
        return items[len(items) * edges[first] // edges[-1] : len(items) * edges[stop] // edges[-1]]

    text = "".join(word.text for word in words[first:stop])
    changes = {"text": text, "words": (), "logprobs": share(result.logprobs)}
    if isinstance(result, Segment):
        changes["tokens"] = share(result.tokens)
    return replace(
        passage, text=text, words=words[first:stop], result=result.model_copy(update=changes)
    )
