"""Thinned padding, the fast path for short clips.

Whisper pads every clip to 30 s, and hallucinates if the padding is cut off. Padding positions
resemble their neighbours, though, so one can stand for several: it gets as much attention as all of
them would have, and is repeated for the decoder.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.nn.config import POSITIONS_PER_SECOND

_THINNING_MARGIN_S = 1
_THINNING_STRIDE = 7
_MIN_THINNING_SAVING = 0.1


@dataclass(frozen=True)
class ThinnedPadding:
    kept: int
    """How many leading positions are encoded one for one."""
    positions: NDArray[np.int64]
    repeats: NDArray[np.int64]
    """How many of the window's positions each one stands for."""

    @property
    def stem_rows(self) -> NDArray[np.int64]:
        """Past the margin the stem's output is constant, so one row serves for all the padding."""
        return np.minimum(self.positions, self.kept)

    @property
    def stem_positions(self) -> int:
        """How much input the stem needs for those rows."""
        return self.kept + 2

    @property
    def score_bias(self) -> NDArray[np.float32]:
        return np.log(self.repeats).astype(np.float32)


def thin_padding(seconds: float, window_positions: int) -> ThinnedPadding | None:
    """The positions to encode for a clip, unless that would save next to nothing."""
    kept = math.ceil((seconds + _THINNING_MARGIN_S) * POSITIONS_PER_SECOND)
    starts = np.arange(kept, window_positions, _THINNING_STRIDE)
    if kept + len(starts) > window_positions * (1 - _MIN_THINNING_SAVING):
        return None
    spans = np.minimum(_THINNING_STRIDE, window_positions - starts)
    return ThinnedPadding(
        kept=kept,
        positions=np.concatenate([np.arange(kept), starts + spans // 2]),
        repeats=np.concatenate([np.ones(kept, np.int64), spans]),
    )
