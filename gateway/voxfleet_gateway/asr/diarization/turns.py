"""Speaker turns: splitting a passage into them, and renaming their speakers."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from voxfleet_gateway.asr.diarization.utterances import longest_pause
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
    extents: Sequence[Interval] = (),
    segments: Sequence[Interval] = (),
) -> list[Passage]:
    """`speakers` has a label for each word, and `phrases` are where the VAD found speech.

    `extents` replace the words' own times, and let two speakers' turns overlap. `segments` are
    further speech that a turn may extend over.
    """
    starts, ends = zip(*extents or [(word.start, word.end) for word in passage.words], strict=True)
    cuts = [
        at
        for at in range(1, len(starts))
        if speakers[at] != speakers[at - 1] or starts[at] - ends[at - 1] > max_pause_s
    ]
    pauses = (longest_pause(ends[at - 1], starts[at], phrases) for at in cuts)
    limits = [passage.start, *itertools.chain(*pauses), passage.end]
    speech = sorted([*phrases, *segments])
    parts: list[Passage] = []
    for index, (first, stop) in enumerate(itertools.pairwise([0, *cuts, len(starts)])):
        turn = starts[first], max(ends[first:stop])
        start, end = _extend_over_speech(turn, speech, *limits[2 * index : 2 * index + 2])
        start = max(start, parts[-1].start) if parts else start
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
    for a, b in sorted(inside, key=lambda each: -each[1]):
        start = min(start, a) if b >= start - _MAX_EXTENSION_GAP_S else start
    return round(start, 3), round(end, 3)
