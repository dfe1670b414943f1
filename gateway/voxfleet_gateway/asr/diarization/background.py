"""Tells the people in a conversation from talk that leaks in from outside it."""

from dataclasses import dataclass

import numpy as np

from voxfleet_gateway.asr.chunking import Window
from voxfleet_gateway.audio.levels import loudness
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, FRAME_SECONDS

_ABOVE_NOISE = 10 ** (15 / 10)
_BELOW_THE_REST = 10 ** (-25 / 10)
_NOISE_QUANTILE = 0.1


@dataclass(frozen=True)
class Level:
    """Of some speech. Powers are mean squares."""

    energy: float = 0
    seconds: float = 0
    noise_power: float = 0

    @classmethod
    def of(cls, window: Window) -> "Level":
        powers = loudness(window.samples, FRAME_SAMPLES) ** 2
        if not len(powers):
            return cls()
        energy = sum(powers[start:end].sum() for start, end in window.phrases) * FRAME_SECONDS
        return cls(energy, window.speech_seconds, float(np.quantile(powers, _NOISE_QUANTILE)))

    def __add__(self, other: "Level") -> "Level":
        return Level(self.energy + other.energy, self.seconds + other.seconds)

    @property
    def is_murky(self) -> bool:
        return self.energy < self.noise_power * self.seconds * _ABOVE_NOISE

    def is_background_to(self, rest: "Level") -> bool:
        """Someone who is only recorded quietly still stands well above their own noise."""
        is_faint = self.energy * rest.seconds < rest.energy * self.seconds * _BELOW_THE_REST
        return is_faint and self.is_murky
