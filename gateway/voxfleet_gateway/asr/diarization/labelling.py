"""Gives passages speaker labels that hold across a recording.

`ClusteringLabeller` finds the speakers itself. If the ASR model labels speakers within each window,
`LinkingLabeller` links those labels, or `UnlinkedLabels` does without a speaker model.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.asr.diarization.centroids import Centroid, Float64s, dot_products, similarity
from voxfleet_gateway.asr.diarization.clustering import AgglomerativeClusterer, match_greedily
from voxfleet_gateway.asr.diarization.embeddings import (
    EmbeddedPassage,
    EmbeddedUtterance,
    SpeechLevel,
)
from voxfleet_gateway.asr.diarization.naming import LabelAllocator, letter_labels
from voxfleet_gateway.asr.diarization.thresholds import SpeakerThresholds
from voxfleet_gateway.asr.diarization.turns import split_turns
from voxfleet_gateway.asr.diarization.utterances import viterbi
from voxfleet_gateway.asr.request import SpeakerHints
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_gateway.schemas.transcription import MAX_SPEAKERS

_MIN_CLUSTERED_S, _MIN_SEGMENTED_S = 0.5, 0.8
"""Shorter utterances resemble each other more than their speakers, so they are only assigned.
One from a segmentation model includes the quiet around its words, so it must be longer.
"""
_SPEAKER_CHANGE_FACTOR = 2.5
"""An utterance is split if its ends are this many times further apart than the threshold allows."""
_MIN_CONTINUED_S = 3.0
"""The segmentation model often misses a change of speaker between two shorter utterances."""
_REPLAY_COSINE = 0.95
_REPLAY_HISTORY = 1000
_TURN_COST, _MID_UTTERANCE_TURN_COST = 0.15, 0.3
"""Of a change of speaker: seconds of speech times its distance, in units of `1 - threshold`."""
_MIN_OVERLAP_S = 1e-6


def _numbered_labels(own: str, speakers: int) -> Iterator[str]:
    """The ASR model's own label, and then the numbers after those of the speakers so far."""
    return itertools.chain([own], (f"S{number:02}" for number in itertools.count(speakers + 1)))


class ClusteringLabeller:
    """Keeps a bounded number of clusters, finer than speakers, so that time is linear in length."""

    def __init__(
        self, thresholds: SpeakerThresholds, hints: SpeakerHints, names: LabelAllocator
    ) -> None:
        self._clusterer = AgglomerativeClusterer(thresholds.clustering)
        self._consecutive = thresholds.consecutive
        self._hints = hints
        self._names = names
        self._clusters: list[Centroid] = []
        self._recent: list[Float64s] = []
        self._labelled: dict[str, Centroid] = {}
        self._level = SpeechLevel()

    def speaker_centroids(self) -> dict[str, Centroid]:
        return self._labelled

    def add(self, embedded: EmbeddedPassage) -> None:
        self._level += embedded.level
        if not embedded.level.has_low_snr:  # Noisy speech waits: it may prove to be background.
            self._add_utterances(embedded)

    def is_final(self, pending: Sequence[EmbeddedPassage]) -> bool:
        return False

    def label(self, pending: Sequence[EmbeddedPassage], is_last: bool) -> list[Passage]:
        """Split the passages into speaker turns. Background speech gets no speaker."""
        foreground = [each for each in pending if not each.level.is_background_to(self._level)]
        for each in foreground:
            if each.level.has_low_snr:
                self._add_utterances(each)
        min_speakers = self._hints.min_speakers if is_last else 1  # Some may be yet to speak.
        speakers = iter(self._label_words(foreground, min_speakers) if foreground else ())
        passages = []
        for each in pending:
            if each.level.is_background_to(self._level):
                passages.append(each.passage)
            else:
                labels = [next(speakers) for _ in each.passage.words]
                passages += split_turns(
                    each.passage,
                    labels,
                    each.phrases,
                    extents=each.word_extents(),
                    segments=each.segments,
                )
        return passages

    def _label_words(self, passages: Sequence[EmbeddedPassage], min_speakers: int) -> list[str]:
        if len(self._clusters) < min_speakers:
            for each in (utterance for it in passages for utterance in it.utterances):
                if each.centroid.seconds < _min_clustered_s(each):
                    self._add_centroid(each.centroid)
        speakers = self._clusterer.cluster(self._clusters, min_speakers, self._hints.max_speakers)
        chosen = _assign_words(passages, speakers, self._clusterer.threshold.base)
        labels = self._match_labels(speakers, chosen)
        return [labels[speaker] for speaker in chosen]

    def _add_utterances(self, embedded: EmbeddedPassage) -> None:
        runs: list[tuple[EmbeddedUtterance, Centroid]] = []
        min_similarity = 1 - _SPEAKER_CHANGE_FACTOR * (1 - self._clusterer.threshold.base)
        for utterance in embedded.utterances:
            first, *others = utterance.split(min_similarity)
            if runs and utterance.continues(runs[-1][0]) and self._is_one_voice(runs[-1][1], first):
                first += runs.pop()[1]
            runs += [(utterance, centroid) for centroid in (first, *others)]
        for utterance, centroid in runs:
            if centroid.seconds >= _min_clustered_s(utterance):
                self._add_centroid(centroid)

    def _is_one_voice(self, first: Centroid, second: Centroid) -> bool:
        """For consecutive utterances. A line in another tone would otherwise become a speaker."""
        threshold = self._consecutive.between([first], [second]).item()
        is_long = max(first.seconds, second.seconds) >= _MIN_CONTINUED_S
        return is_long and bool(similarity([first, second])[0, 1] >= threshold)

    def _add_centroid(self, centroid: Centroid) -> None:
        # A jingle or a hold message adds no evidence when it is replayed.
        cosines = np.einsum("ij,j->i", self._recent, centroid.direction) if self._recent else [0]
        if np.max(cosines) >= _REPLAY_COSINE:
            return
        self._recent = [*self._recent[-_REPLAY_HISTORY:], centroid.direction]
        self._clusterer.speech_seconds += centroid.seconds
        self._clusters.append(centroid)
        self._clusters = self._clusterer.merge(self._clusters, MAX_SPEAKERS, MAX_SPEAKERS)

    def _match_labels(self, speakers: Sequence[Centroid], chosen: Sequence[int]) -> dict[int, str]:
        """A label stays with the cluster nearest its last centroid. New ones go in spoken order."""
        given = list(self._labelled)
        centroids = [*speakers, *self._labelled.values()]
        directions = np.array([centroid.direction for centroid in centroids])
        may_match = self._clusterer.margins(centroids) >= 0
        cosines = np.where(may_match, dot_products(directions, directions), -1)
        kept = match_greedily(cosines[: len(speakers), len(speakers) :])
        labels = {speaker: given[column] for speaker, column in kept.items()}
        new = [speaker for speaker in dict.fromkeys(chosen) if speaker not in labels]
        known = self._names.identify([speakers[speaker] for speaker in new])
        for index, speaker in enumerate(new):
            labels[speaker] = self._names.claim(known.get(index), letter_labels())
        self._labelled |= {label: speakers[speaker] for speaker, label in labels.items()}
        return labels


def _min_clustered_s(utterance: EmbeddedUtterance) -> float:
    return _MIN_CLUSTERED_S if utterance.local_speaker is None else _MIN_SEGMENTED_S


def _assign_words(
    passages: Sequence[EmbeddedPassage], speakers: Sequence[Centroid], threshold: float
) -> list[int]:
    """For each word, an index into `speakers`: the best path by the Viterbi algorithm."""
    directions = np.array([speaker.direction for speaker in speakers])

    def steps() -> Iterator[tuple[float, Float64s]]:
        for own in (each.utterances for each in passages):
            # A change is free where the segmentation model found one, within a passage.
            for previous, utterance in itertools.pairwise([own[0], *own]):
                cost = _TURN_COST * (previous.local_speaker == utterance.local_speaker)
                for index, scores in enumerate(_word_scores(utterance, directions)):
                    yield _MID_UTTERANCE_TURN_COST if index else cost, scores / (1 - threshold)

    return viterbi(steps())


def _word_scores(utterance: EmbeddedUtterance, directions: Float64s) -> Iterator[Float64s]:
    """For each word: its embeddings' mean cosine similarity to each speaker, times its duration."""
    cosines = dot_products(utterance.embeddings.astype(np.float64), directions)
    starts, ends = utterance.spans.T
    for word in utterance.words:
        overlap = np.minimum(ends, word.end) - np.maximum(starts, word.start)
        overlap = np.maximum(overlap, _MIN_OVERLAP_S)
        yield overlap @ cosines * ((word.end - word.start) / overlap.sum())


_LocalSpeaker = tuple[int, str]
"""A window, and a label that the ASR model gave in it."""


class LinkingLabeller:
    """Links an ASR model's per-window labels across windows, by their speaker embeddings.

    Within a window the model is trusted, unless it finds more speakers than the request allows.
    """

    def __init__(
        self, thresholds: SpeakerThresholds, hints: SpeakerHints, names: LabelAllocator
    ) -> None:
        self._threshold = thresholds.clustering
        self._max_speakers = hints.max_speakers
        self._names = names
        self._centroids: dict[_LocalSpeaker, Centroid] = {}
        self._labels: dict[_LocalSpeaker, str] = {}

    def add(self, embedded: EmbeddedPassage) -> None:
        local = _local_key(embedded)
        centroids = [each.centroid for each in embedded.utterances]
        earlier = filter(None, [self._centroids.get(local)])
        self._centroids[local] = Centroid.sum([*centroids, *earlier])

    def is_final(self, pending: Sequence[EmbeddedPassage]) -> bool:
        """Whether more audio could not change the labels of these passages."""
        has_names = self._names.unclaimed or self._names.remembered
        has_candidates = len({window for window, _ in self._centroids}) > 1 or has_names
        is_ambiguous = has_candidates or len(self._centroids) > self._max_speakers
        return not is_ambiguous or all(_local_key(each) in self._labels for each in pending)

    def label(self, pending: Sequence[EmbeddedPassage], is_last: bool) -> list[Passage]:
        new = [local for local in self._centroids if local not in self._labels]
        for window in dict.fromkeys(window for window, _ in new):
            self._link([local for local in new if local[0] == window])
        return [replace(each.passage, speaker=self._labels[_local_key(each)]) for each in pending]

    def _link(self, new: Sequence[_LocalSpeaker]) -> None:
        """Label new speakers, who are all from one window."""
        present = {label for local, label in self._labels.items() if local[0] == new[0][0]}
        speakers = self.speaker_centroids()
        absent = {label: each for label, each in speakers.items() if label not in present}
        centroids = [self._centroids[local] for local in new]
        speech_seconds = sum(each.seconds for each in self._centroids.values())
        clusterer = AgglomerativeClusterer(self._threshold, speech_seconds)
        margins = clusterer.margins([*centroids, *absent.values()])[: len(new), len(new) :]
        for row, column in match_greedily(margins).items():
            self._labels[new[row]] = list(absent)[column]
        unmatched = [local for local in new if local not in self._labels]
        known = self._names.identify([self._centroids[local] for local in unmatched])
        for index, local in enumerate(unmatched):
            self._labels[local] = self._new_label(local, known.get(index))

    def _new_label(self, local: _LocalSpeaker, name: str | None) -> str:
        if len(speakers := self.speaker_centroids()) < self._max_speakers:
            return self._names.claim(name, _numbered_labels(local[1], len(speakers)))
        similarities = similarity([self._centroids[local], *speakers.values()])[0, 1:]
        return list(speakers)[int(np.argmax(similarities))]

    def speaker_centroids(self) -> dict[str, Centroid]:
        parts: dict[str, list[Centroid]] = {}
        for local, label in self._labels.items():
            parts.setdefault(label, []).append(self._centroids[local])
        return {label: Centroid.sum(centroids) for label, centroids in parts.items()}


def _local_key(embedded: EmbeddedPassage) -> _LocalSpeaker:
    return embedded.window, embedded.passage.speaker or ""


class UnlinkedLabels:
    """Keeps each window's labels distinct, because a model restarts its numbering in each."""

    def __init__(self) -> None:
        self._labels: dict[_LocalSpeaker, str] = {}

    @property
    def spans_windows(self) -> bool:
        return len({window for window, _ in self._labels}) > 1

    def relabel(self, passage: Passage, window: AudioWindow) -> Passage:
        if not passage.speaker:
            return passage
        key = window.first_frame, passage.speaker
        if key not in self._labels:
            taken = set(self._labels.values())
            candidates = _numbered_labels(passage.speaker, len(taken))
            self._labels[key] = next(each for each in candidates if each not in taken)
        return replace(passage, speaker=self._labels[key])
