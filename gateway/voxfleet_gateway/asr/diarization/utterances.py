"""Splits a passage into utterances, each likely to be one speaker's, and picks the audio to embed.

With a segmentation model, an utterance also ends where the voice changes, and overlapped speech is
not embedded.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxfleet_gateway.asr.diarization.centroids import Float64s
from voxfleet_gateway.asr.words import split_segments
from voxfleet_shared.transcription import Interval, Word

_Run = tuple[int | None, list[Word]]
"""A local speaker, and their words."""

_MIN_PAUSE_S = 0.3
_MAX_CONTINUING_PAUSE_S = 1.0
_FRAGMENT_S = 0.8
_MIN_SPAN_S = 0.4
_SWITCH_COST_S = 0.2
"""Word times are inexact, so another local speaker must fit this much better to take over."""
_VAD_MARGIN_S = 0.3
_FADE_S = 0.1
"""Speech begins and ends a little outside the VAD's phrases."""


class Segment(NamedTuple):
    """Speech that the segmentation model gives to one speaker. It may overlap others."""

    start: float
    end: float
    local_speaker: int
    """Tells apart the speakers of a few seconds, and means nothing beyond them."""


@dataclass(frozen=True, eq=False)
class Utterance:
    words: Sequence[Word]
    extent: Interval
    """The words, and their speaker's adjoining speech. Those of two speakers may overlap."""
    spans: Float64s
    """[spans, 2]: the start and end of the audio for each embedding."""
    local_speaker: int | None = None

    def continues(self, previous: "Utterance") -> bool:
        """Whether the segmentation model heard the same speaker go on."""
        is_same = self.local_speaker is not None and self.local_speaker == previous.local_speaker
        return is_same and self.extent[0] - previous.extent[1] < _MAX_CONTINUING_PAUSE_S


def find_utterances(
    words: Sequence[Word],
    segments: Sequence[Segment],
    phrases: Sequence[Interval],
    span_s: float,
    stride_s: float,
) -> list[Utterance]:
    """`phrases` are where the VAD found speech."""
    runs, utterances = _split_runs(words, segments), []
    for index, (speaker, run) in enumerate(runs):
        spoken = run[0].start, run[-1].end
        before = [it[-1].end for who, it in runs[:index] if who == speaker]
        after = [it[0].start for who, it in runs[index + 1 :] if who == speaker]
        low = longest_pause(before[-1], spoken[0], phrases)[1] if before else 0
        high = longest_pause(spoken[1], after[0], phrases)[0] if after else np.inf
        own = [
            (max(start, low), min(end, high))
            for start, end, who in segments
            if who == speaker and start < spoken[1] and end > spoken[0]
        ]
        others = [(start, end) for start, end, who in segments if who != speaker]
        clean = [(a, b) for a, b in _without(own, others) if b - a >= _MIN_SPAN_S]
        spans = [sliding_spans(*each, span_s, stride_s) for each in clean or [spoken]]
        extent = min(start for start, _ in [spoken, *own]), max(end for _, end in [spoken, *own])
        utterances.append(Utterance(run, extent, np.concatenate(spans), speaker))
    return utterances


def near_speech(segments: Sequence[Segment], phrases: Sequence[Interval]) -> list[Segment]:
    """Cut out the VAD's long pauses, in which the segmentation model may take noise for a voice."""
    edges = [(-np.inf, -np.inf), *phrases, (np.inf, np.inf)]
    gaps = ((a + _VAD_MARGIN_S, b - _VAD_MARGIN_S) for (_, a), (b, _) in itertools.pairwise(edges))
    pauses = [(start, end) for start, end in gaps if start < end]
    return [Segment(*it, who) for a, b, who in segments for it in _without([(a, b)], pauses)]


def longest_pause(start: float, end: float, phrases: Sequence[Interval]) -> Interval:
    """Where to divide the time between two utterances. It is the middle if all of it is speech."""
    middle = (start + end) / 2
    pauses = _without([(start, end)], [(a - _FADE_S, b + _FADE_S) for a, b in phrases])
    return max(pauses, key=lambda pause: pause[1] - pause[0], default=(middle, middle))


def sliding_spans(start: float, end: float, span_s: float, stride_s: float) -> Float64s:
    """Spans that cover the interval and stay within it. They overlap if the stride is shorter."""
    if stride_s >= span_s:
        edges = np.linspace(start, end, 1 + max(1, round((end - start) / span_s)))
        return np.stack([edges[:-1], edges[1:]], axis=1)
    length = min(span_s, end - start)
    strides = max(round((end - start - length) / stride_s), end - start > length)
    starts = np.linspace(start, end - length, 1 + strides)
    return np.stack([starts, starts + length], axis=1)


def viterbi(scores: Iterable[tuple[float, Float64s]]) -> list[int]:
    """The best path. Each step has the cost of changing state before it, and each state's score."""
    best, backpointers = np.zeros(1), []
    for cost, own in scores:
        changed = best.max() - cost
        sources = np.where(changed > best, best.argmax(), np.arange(len(own)))
        backpointers.append(sources.astype(np.uint8).tobytes())
        best = np.maximum(best, changed) + own
    path = [int(best.argmax())]
    for backpointer in reversed(backpointers[1:]):
        path.append(backpointer[path[-1]])
    return path[::-1]


def _split_runs(words: Sequence[Word], segments: Sequence[Segment]) -> list[_Run]:
    """Split into phrases, and where the local speaker changes."""
    speakers = iter(_local_speakers(words, segments))
    runs: list[_Run] = []
    for phrase in _split_phrases(words):
        for speaker, group in itertools.groupby(phrase, lambda _: next(speakers)):
            run = list(group)
            if segments and runs and runs[-1][0] == speaker and _should_join(runs[-1][1], run):
                runs[-1][1].extend(run)
            else:
                runs.append((speaker, run))
    return runs


def _should_join(first: Sequence[Word], second: Sequence[Word]) -> bool:
    """A fragment embeds poorly, so it stays with the rest of its sentence."""
    is_fragment = any(it[-1].end - it[0].start < _FRAGMENT_S for it in (first, second))
    return is_fragment and len([*split_segments([first[-1], second[0]])]) == 1


def _split_phrases(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Split at sentence ends and pauses, which is where speakers take turns."""
    for sentence in split_segments(words):
        neighbours = enumerate(itertools.pairwise(sentence), 1)
        cuts = [at for at, (left, right) in neighbours if right.start - left.end >= _MIN_PAUSE_S]
        yield from (sentence[a:b] for a, b in itertools.pairwise([0, *cuts, len(sentence)]))


def _local_speakers(words: Sequence[Word], segments: Sequence[Segment]) -> Sequence[int | None]:
    """For each word. In overlapped speech, the words stay with whoever began the phrase."""
    if not segments:
        return [None] * len(words)
    starts, ends, owners = np.array(segments).T

    def seconds_active(word: Word) -> Float64s:
        shared = np.minimum(ends, word.end) - np.maximum(starts, word.start)
        return np.bincount(owners.astype(int), shared.clip(0)).astype(np.float64)

    return viterbi(
        (_SWITCH_COST_S if index else _SWITCH_COST_S / 10, seconds_active(word))
        for phrase in _split_phrases(words)
        for index, word in enumerate(phrase)
    )


def _without(intervals: Sequence[Interval], holes: Sequence[Interval]) -> Sequence[Interval]:
    for start, end in holes:
        parts = (it for a, b in intervals for it in ((a, min(b, start)), (max(a, end), b)))
        intervals = [(a, b) for a, b in parts if a < b]
    return intervals
