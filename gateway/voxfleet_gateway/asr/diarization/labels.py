"""Speakers' labels across a recording."""

from collections.abc import Mapping
from dataclasses import replace

from voxfleet_gateway.asr.chunking import Window
from voxfleet_gateway.asr.transcript import Passage, Transcript


def renamed(transcript: Transcript, names: Mapping[str, str]) -> Transcript:
    """`names` is by label. Two labels may get one name, which mends a person who was split."""
    passages = (
        replace(passage, speaker=names.get(passage.speaker or "", passage.speaker))
        for passage in transcript.passages
    )
    return replace(transcript, passages=tuple(passages))


class SpeakerLabels:
    """A model numbers speakers afresh in each window, so two people could share a label."""

    def __init__(self) -> None:
        self._labels: dict[tuple[int, str], str] = {}

    @property
    def span_windows(self) -> bool:
        return len({window for window, _ in self._labels}) > 1

    def relabelled(self, passage: Passage, window: Window) -> Passage:
        if not passage.speaker:
            return passage
        key = window.first_frame, passage.speaker
        if key not in self._labels:
            taken, label = set(self._labels.values()), passage.speaker
            number = len(taken)
            while label in taken:
                number += 1
                label = f"S{number:02}"
            self._labels[key] = label
        return replace(passage, speaker=self._labels[key])
