"""Follows people across windows, for a model that labels speakers afresh in each."""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voxfleet_gateway.asr.diarization.grouping import Judge, pairs
from voxfleet_gateway.asr.diarization.names import Names
from voxfleet_gateway.asr.diarization.utterances import Sampled
from voxfleet_gateway.asr.diarization.voices import Voice, likeness
from voxfleet_gateway.asr.request import SpeakerHints
from voxfleet_gateway.asr.transcript import Passage

Local = tuple[int, str]
"""A window, and a label that the model gave in it."""


class Linker:
    """The model is believed within a window, unless it finds more people than there may be."""

    def __init__(self, clustering_threshold: float, hints: SpeakerHints, names: Names) -> None:
        self._clustering_threshold = clustering_threshold
        self._most = hints.most
        self._names = names
        self._voices: dict[Local, Voice] = {}
        self._labels: dict[Local, str] = {}

    def hear(self, sampled: Sampled) -> None:
        local = _local(sampled)
        voices = [each.voice for each in sampled.utterances]
        self._voices[local] = _sum([*voices, *filter(None, [self._voices.get(local)])])

    def is_sure_of(self, held: Sequence[Sampled]) -> bool:
        """Whether hearing more could not change their labels."""
        has_company = len({window for window, _ in self._voices}) > 1 or self._names.unclaimed
        has_choice = has_company or len(self._voices) > self._most
        return not has_choice or all(_local(each) in self._labels for each in held)

    def labelled(self, held: Sequence[Sampled], is_last: bool) -> list[Passage]:
        new = [local for local in self._voices if local not in self._labels]
        for window in dict.fromkeys(window for window, _ in new):
            self._link([local for local in new if local[0] == window])
        return [replace(each.passage, speaker=self._labels[_local(each)]) for each in held]

    def _link(self, new: Sequence[Local]) -> None:
        """They are all of one window."""
        present = {label for local, label in self._labels.items() if local[0] == new[0][0]}
        absent = {label: voice for label, voice in self._people().items() if label not in present}
        voices = [self._voices[local] for local in new]
        judge = Judge(
            self._clustering_threshold, sum(voice.seconds for voice in self._voices.values())
        )
        margins = judge.margins([*voices, *absent.values()])[: len(new), len(new) :]
        for row, column in pairs(margins).items():
            self._labels[new[row]] = list(absent)[column]
        strangers = [local for local in new if local not in self._labels]
        known = self._names.recognised([self._voices[local] for local in strangers])
        for place, local in enumerate(strangers):
            self._labels[local] = self._introduced(local, known.get(place))

    def _introduced(self, local: Local, name: str | None) -> str:
        if len(people := self._people()) < self._most:
            numbered = (f"S{number:02}" for number in itertools.count(len(people) + 1))
            return self._names.claim(name, itertools.chain([local[1]], numbered))
        alike = likeness([self._voices[local], *people.values()])[0, 1:]
        return list(people)[int(np.argmax(alike))]

    def _people(self) -> dict[str, Voice]:
        parts: dict[str, list[Voice]] = {}
        for local, label in self._labels.items():
            parts.setdefault(label, []).append(self._voices[local])
        return {label: _sum(voices) for label, voices in parts.items()}


def _local(sampled: Sampled) -> Local:
    return sampled.window, sampled.passage.speaker or ""


def _sum(voices: Sequence[Voice]) -> Voice:
    return functools.reduce(operator.add, voices)
