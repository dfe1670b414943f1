"""The protocol that both runtimes of the decoder implement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.nn.config import POSITIONS_PER_SECOND

States = NDArray[np.float32]
Indices = NDArray[np.int64]
W = TypeVar("W")


@dataclass(frozen=True)
class DecodingResult:
    tokens: list[int]
    avg_logprob: float
    no_speech_prob: float
    probabilities: Sequence[float] = ()
    """Of each token, from a runtime that gives them at no cost."""


class Decoder(Protocol[W]):
    """`W` is the runtime's form of encoder states. A `prefix` is a prompt less its last token."""

    variant: str

    def load_states(self, states: States, repeats: Indices) -> W: ...

    def detect_language(self, window: W, positions: Indices | None = None) -> dict[str, float]:
        """The probability of each language, from the whole window or from some of it."""

    def generate(
        self,
        windows: Sequence[W],
        prompts: Sequence[list[int]],
        max_tokens: int,
        temperature: float,
    ) -> list[DecodingResult]:
        """All prompts must have the same length."""

    def align(self, window: W, prefix: list[int], tokens: list[int], seconds: float) -> list[float]:
        """When each token starts, and then when the last one ends."""

    def score(self, window: W, prefix: list[int], tokens: list[int]) -> list[float]:
        """Each token's probability, normalised over the text tokens."""


def positions_in(seconds: float) -> int:
    """The number of encoder positions to align with. The median filter needs at least 8."""
    return max(8, round(seconds * POSITIONS_PER_SECOND))
