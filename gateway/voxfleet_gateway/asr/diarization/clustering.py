"""Finds the speakers of a transcript whose model does not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voxfleet_gateway.asr.diarization.attribution import attribute
from voxfleet_gateway.asr.diarization.background import Level
from voxfleet_gateway.asr.diarization.grouping import Judge, pairs
from voxfleet_gateway.asr.diarization.names import Names, letters
from voxfleet_gateway.asr.diarization.turns import turns
from voxfleet_gateway.asr.diarization.utterances import Sampled, Utterance
from voxfleet_gateway.asr.diarization.voices import Values, Voice, products
from voxfleet_gateway.asr.request import SpeakerHints
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_gateway.schemas.transcription import MOST_SPEAKERS

_SHORTEST_TO_GROUP_S = 0.5
"""Briefer utterances resemble each other more than their speakers, so they only get attributed."""
_TAKEOVER = 2.5
"""An utterance whose ends are this many times less alike than the threshold may be two people's."""
_REPLAY_COSINE = 0.95
_REMEMBERED = 1000


class Clusterer:
    """It keeps a fixed number of groups, finer than people, so that time is linear in length."""

    def __init__(self, clustering_threshold: float, hints: SpeakerHints, names: Names) -> None:
        self._judge = Judge(clustering_threshold)
        self._hints = hints
        self._names = names
        self._groups: list[Voice] = []
        self._recent: list[Values] = []
        self._labelled: dict[str, Voice] = {}
        self._level = Level()

    def hear(self, sampled: Sampled) -> None:
        self._level += sampled.level
        if not sampled.level.is_murky:  # Or else it waits until the rest can be compared with it.
            self._add_telling(sampled)

    def is_sure_of(self, held: Sequence[Sampled]) -> bool:
        return False

    def labelled(self, held: Sequence[Sampled], is_last: bool) -> list[Passage]:
        """Talk in the background is nobody's."""
        near = [each for each in held if not each.level.is_background_to(self._level)]
        for each in near:
            if each.level.is_murky:
                self._add_telling(each)
        utterances = [utterance for each in near for utterance in each.utterances]
        least = self._hints.least if is_last else 1  # Until then, some may not have spoken.
        speakers = iter(self._speakers(utterances, least) if near else ())
        passages = []
        for each in held:
            passage = each.passage
            if each.level.is_background_to(self._level):
                passages.append(passage)
            else:
                passages += turns(passage, [next(speakers) for _ in passage.words], each.phrases)
        return passages

    def _speakers(self, utterances: Sequence[Utterance], least: int) -> list[str]:
        """One for each word."""
        if len(self._groups) < least:
            for voice in (each.voice for each in utterances):
                if voice.seconds < _SHORTEST_TO_GROUP_S:
                    self._add(voice)
        people = self._judge.people(self._groups, least, self._hints.most)
        chosen = attribute(utterances, people)
        labels = self._labels(people, chosen)
        return [labels[person] for person in chosen]

    def _add_telling(self, sampled: Sampled) -> None:
        least_likeness = 1 - _TAKEOVER * (1 - self._judge.clustering_threshold)
        for utterance in sampled.utterances:
            for voice in utterance.voices(least_likeness):
                if voice.seconds >= _SHORTEST_TO_GROUP_S:
                    self._add(voice)

    def _add(self, voice: Voice) -> None:
        # A jingle or a hold message is no more evidence for being played again.
        cosines = np.einsum("ij,j->i", self._recent, voice.direction) if self._recent else [0]
        if np.max(cosines) >= _REPLAY_COSINE:
            return
        self._recent = [*self._recent[-_REMEMBERED:], voice.direction]
        self._judge = replace(self._judge, heard_seconds=self._judge.heard_seconds + voice.seconds)
        self._groups = self._judge.grouped([*self._groups, voice], MOST_SPEAKERS, MOST_SPEAKERS)

    def _labels(self, people: Sequence[Voice], chosen: Sequence[int]) -> dict[int, str]:
        """A label stays with the group most like the one that had it. New ones go in turn."""
        given = list(self._labelled)
        voices = [*people, *self._labelled.values()]
        directions = np.array([voice.direction for voice in voices])
        closeness = np.where(self._judge.margins(voices) >= 0, products(directions, directions), -1)
        kept = pairs(closeness[: len(people), len(people) :])
        labels = {person: given[column] for person, column in kept.items()}
        new = [person for person in dict.fromkeys(chosen) if person not in labels]
        known = self._names.recognised([people[person] for person in new])
        for place, person in enumerate(new):
            labels[person] = self._names.claim(known.get(place), letters())
        self._labelled |= {label: people[person] for person, label in labels.items()}
        return labels
