"""Speakers' labels across a recording."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from voxfleet_gateway.audio.windows import Window
from voxfleet_gateway.transcript.passages import Passage, Transcript


def _on_one_line(name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise ValueError("should have no line breaks or other control characters")
    return name


SpeakerName = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=100),
    AfterValidator(_on_one_line),
]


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
