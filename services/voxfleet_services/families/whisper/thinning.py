"""The fast path for short clips: encode only a sample of the padding.

Whisper pads every clip to 30 s, and loops if the padding is cut off. Padding positions resemble
their neighbours, though, so one can stand for several: it gets as much attention as all of them
would have, and is repeated in their places for the decoder.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.nn.config import POSITIONS_PER_SECOND

MARGIN_SECONDS = 1
STRIDE = 7
_LEAST_SAVING = 0.1


@dataclass(frozen=True)
class Thinning:
    kept: int
    """How many leading positions are encoded one for one."""
    positions: NDArray[np.int64]
    repeats: NDArray[np.int64]
    """How many of the window's positions each one stands for."""


def thin(seconds: float, window_positions: int) -> Thinning | None:
    """The positions to encode for a clip, unless that would save next to nothing."""
    kept = math.ceil((seconds + MARGIN_SECONDS) * POSITIONS_PER_SECOND)
    starts = np.arange(kept, window_positions, STRIDE)
    if kept + len(starts) > window_positions * (1 - _LEAST_SAVING):
        return None
    spans = np.minimum(STRIDE, window_positions - starts)
    return Thinning(
        kept=kept,
        positions=np.concatenate([np.arange(kept), starts + spans // 2]),
        repeats=np.concatenate([np.ones(kept, np.int64), spans]),
    )
