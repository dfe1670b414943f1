"""Speaker turns: splitting a passage into them, and renaming their speakers."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_shared.transcription import Interval

_MAX_PAUSE_S = 2.0
_MAX_EXTENSION_GAP_S = 1.0
"""Speech without words, such as a laugh or an "um", joins a turn that is this near."""


def split_turns(
    passage: Passage,
    speakers: Sequence[str],
    phrases: Sequence[Interval] = (),
    max_pause_s: float = _MAX_PAUSE_S,
) -> list[Passage]:
    """`speakers` has a label for each word, and `phrases` are where the VAD found speech."""
    words = passage.words
    cuts = [
        at
        for at in range(1, len(words))
        if speakers[at] != speakers[at - 1] or words[at].start - words[at - 1].end > max_pause_s
    ]
    middles = [(words[at - 1].end + words[at].start) / 2 for at in cuts]
    limits = [passage.start, *middles, passage.end]
    parts = []
    for index, (first, stop) in enumerate(itertools.pairwise([0, *cuts, len(words)])):
        turn = words[first].start, words[stop - 1].end
        start, end = _extend_over_speech(turn, phrases, limits[index], limits[index + 1])
        part = passage.part(first, stop)
        parts.append(replace(part, start=start, end=end, speaker=speakers[first]))
    return parts


def rename_speakers(transcript: Transcript, names: Mapping[str, str]) -> Transcript:
    """`names` is keyed by label. Giving two labels one name merges a speaker who was split."""
    passages = (
        replace(passage, speaker=names.get(passage.speaker or "", passage.speaker))
        for passage in transcript.passages
    )
    return replace(transcript, passages=tuple(passages))


def _extend_over_speech(
    turn: Interval, phrases: Sequence[Interval], low: float, high: float
) -> Interval:
    start, end = turn
    inside = [(max(a, low), min(b, high)) for a, b in phrases if a < high and b > low]
    for a, b in inside:
        end = max(end, b) if a <= end + _MAX_EXTENSION_GAP_S else end
    for a, b in reversed(inside):
        start = min(start, a) if b >= start - _MAX_EXTENSION_GAP_S else start
    return round(start, 3), round(end, 3)
