"""Similarity thresholds that rise with the channel distortion that two voices share.

A speaker model hears a phone line or a codec as part of each voice, so any two that came through it
sound more alike. Such distortion moves an embedding within the model's channel subspace.
"""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from voxfleet_gateway.asr.diarization.centroids import Centroid, Float64s, dot_products
from voxfleet_gateway.asr.voiceprint import Voiceprint
from voxfleet_shared.messages import SpeakerCalibration

Voice = Centroid | Voiceprint


@dataclass(frozen=True, eq=False)
class Threshold:
    base: float
    slope: float = 0
    subspace: Float64s | None = None
    """[dimensions, width], with orthonormal rows."""

    def between(self, rows: Iterable[Voice], columns: Iterable[Voice]) -> Float64s:
        """For each pair. Their dot product within the subspace is the distortion they share."""
        left, right = (np.array([each.direction for each in voices]) for voices in (rows, columns))
        if self.subspace is None:
            return np.full((len(left), len(right)), self.base)
        shared = dot_products(dot_products(left, self.subspace), dot_products(right, self.subspace))
        # One voice in clean audio has this much by chance.
        dimensions, width = self.subspace.shape
        excess: Float64s = np.maximum(shared - dimensions / width, 0)
        return self.base + self.slope * excess


@dataclass(frozen=True)
class SpeakerThresholds:
    """As `SpeakerCalibration` describes them."""

    clustering: Threshold
    consecutive: Threshold
    known: Threshold
    remembered: Threshold

    @classmethod
    def of(cls, calibration: SpeakerCalibration) -> Self:
        *lines, encoded = calibration
        rows = [np.frombuffer(base64.b64decode(row), np.int8).astype(float) for row in encoded]
        subspace = np.array([row / np.linalg.norm(row) for row in rows]) if rows else None
        return cls(*(Threshold(base, slope, subspace) for base, slope in lines))
