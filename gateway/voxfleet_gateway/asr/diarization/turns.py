"""Speaker turns: splitting a passage into them, and renaming their speakers."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from voxfleet_gateway.asr.timing import Interval
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_shared.transcription import Segment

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
    limits = itertools.pairwise([passage.start, *middles, passage.end])
    parts = []
    for (first, stop), bounds in zip(
        itertools.pairwise([0, *cuts, len(words)]), limits, strict=True
    ):
        start, end = _extend_over_speech((words[first].start, words[stop - 1].end), phrases, bounds)
        part = _slice_passage(passage, first, stop)
        parts.append(replace(part, start=start, end=end, speaker=speakers[first]))
    return parts


def rename_speakers(transcript: Transcript, names: Mapping[str, str]) -> Transcript:
    """`names` is keyed by label. Giving two labels one name merges a speaker who was split."""
    passages = (
        replace(passage, speaker=names.get(passage.speaker or "", passage.speaker))
        for passage in transcript.passages
    )
    return replace(transcript, passages=tuple(passages))


def _extend_over_speech(turn: Interval, phrases: Sequence[Interval], bounds: Interval) -> Interval:
    start, end = turn
    inside = [
        (max(a, bounds[0]), min(b, bounds[1]))
        for a, b in phrases
        if a < bounds[1] and b > bounds[0]
    ]
    for a, b in inside:
        end = max(end, b) if a <= end + _MAX_EXTENSION_GAP_S else end
    for a, b in reversed(inside):
        start = min(start, a) if b >= start - _MAX_EXTENSION_GAP_S else start
    return round(start, 3), round(end, 3)


def _slice_passage(passage: Passage, first: int, stop: int) -> Passage:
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
