"""The generator's residual blocks, which are nine tenths of Kokoro's arithmetic.

A layer is AdaIN, a Snake activation and a convolution. Here it runs on blocks of rows that fit the
CPU's cache, in parallel, and with Winograd's convolution, which ONNX Runtime lacks.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.nn.microkernel import cache_on_disk, compiled
from voxfleet_services.nn.winograd import Floats, WinogradConv, cache_convolution
from voxfleet_services.runtime.cpu import ThreadTeam

_EPSILON = 1e-5
_MAX_BLOCK_ROWS, _MIN_BLOCK_ROWS = 1440, 240
_PI, _PER_PI = np.float32(np.pi), np.float32(1 / np.pi)
_SINE_SQUARED = tuple(
    map(
        np.float32,
        [0.99999999, -0.33333307, 0.044443177, -0.0031723983, 0.00013934947, -3.6311132e-06],
    )
)
"""The coefficients of u², u⁴ and so on, fitted for |u| up to π / 2."""

Doubles = NDArray[np.float64]


def layer_dtype(kernel: tuple[int, ...], channels: int, style: int) -> np.dtype[np.void]:
    """A layer as it is stored, in one record that can be memory-mapped."""
    return np.dtype(
        [
            ("kernel", "<f4", kernel),  # Includes Snake's 1 / alpha.
            ("bias", "<f4", channels),
            ("style_weight", "<f4", (2, channels, style)),  # Of AdaIN's scale and shift,
            ("style_bias", "<f4", (2, channels)),  # both times Snake's alpha.
            ("taps", "<i4"),
            ("dilation", "<i4"),
        ]
    )


def cache_kernels(cache_dir: Path) -> None:
    cache_convolution(cache_dir)
    for kernel in (_snake, _weighted_sums):
        cache_on_disk(kernel, cache_dir, Path(__file__).parent)


@dataclass(frozen=True)
class Conditioning:
    style: Floats
    weights: Floats
    """Each row's share in AdaIN's statistics. They sum to 1."""

    def moments(self, x: Floats, rows: slice = slice(None)) -> Doubles:
        """The share of these rows in each channel's mean and mean square, [2, channels]."""
        return _weighted_sums(x, self.weights[rows])


class ResBlock:
    def __init__(self, path: Path, team: ThreadTeam) -> None:
        records = np.asarray(np.load(path, mmap_mode="r"))
        layers = [_Layer(record, team) for record in records]
        self._pairs = list(zip(layers[::2], layers[1::2], strict=True))
        # AdaIN removes a constant, so only the biases on the residual path count, and at the end.
        self.bias: Floats = records["bias"][1::2].sum(axis=0)
        """To be added to the result."""

    def __call__(self, x: Floats, moments: Doubles, conditioning: Conditioning) -> Floats:
        """[time, channels] to the same. `moments` are those of `x`."""
        hidden, out = np.empty_like(x), np.empty_like(x)
        for first, second in self._pairs:
            moments = first(x, moments, conditioning, hidden)
            moments = second(hidden, moments, conditioning, out, residual=x)
            x = out
        return out


class _Layer:
    def __init__(self, record: np.void, team: ThreadTeam) -> None:
        self._record, self._team = record, team
        self._conv = WinogradConv(record["kernel"], int(record["taps"]), int(record["dilation"]))

    def __call__(
        self,
        x: Floats,
        moments: Doubles,
        conditioning: Conditioning,
        out: Floats,
        residual: Floats | None = None,
    ) -> Doubles:
        """Fill `out`, which may be `residual`, and return its moments. No bias is added."""
        conv, record, (length, channels) = self._conv, self._record, x.shape
        mean, mean_square = moments
        gain, offset = record["style_weight"] @ conditioning.style + record["style_bias"]
        scale = (gain / np.sqrt(np.maximum(mean_square - mean**2, 0) + _EPSILON)).astype(np.float32)
        shift = (offset - mean * scale).astype(np.float32)

        def run_block(rows: range) -> Doubles:
            first = rows.start - conv.context // 2
            padded = np.empty((len(rows) + conv.context, channels), np.float32)
            start, stop = max(first, 0), min(first + len(padded), length)
            padded[: start - first] = padded[stop - first :] = 0
            _snake(x[start:stop], scale, shift, padded[start - first : stop - first])
            kept = slice(rows.start, min(rows.stop, length))
            result = conv(padded)[: kept.stop - kept.start]
            if residual is not None:
                result += residual[kept]
            out[kept] = result
            return conditioning.moments(result, kept)

        total: Doubles = np.sum(self._team.map(run_block, self._blocks(length)), axis=0)
        return total

    def _blocks(self, length: int) -> Iterator[range]:
        """Whole tiles, in blocks of equal size, and as many for each thread."""
        threads, steps = self._team.size(), math.ceil(length / self._conv.step)
        count = threads * math.ceil(length / (_MAX_BLOCK_ROWS * threads))
        count = min(count, math.ceil(length / _MIN_BLOCK_ROWS))
        edges = (steps * each // count * self._conv.step for each in range(count + 1))
        return itertools.starmap(range, itertools.pairwise(edges))


@compiled
def _snake(x: Floats, scale: Floats, shift: Floats, out: Floats) -> None:
    """u + sin(u)², for u = x * scale + shift. A polynomial vectorises, and libm's sine does not."""
    c1, c2, c3, c4, c5, c6 = _SINE_SQUARED
    for row in range(x.shape[0]):
        for c in range(x.shape[1]):
            u = x[row, c] * scale[c] + shift[c]
            z = (u - _PI * np.rint(u * _PER_PI)) ** 2
            out[row, c] = u + z * (c1 + z * (c2 + z * (c3 + z * (c4 + z * (c5 + z * c6)))))


@compiled
def _weighted_sums(x: Floats, weights: Floats) -> Doubles:
    sums = np.zeros((2, x.shape[1]))
    for row in range(x.shape[0]):
        weight = np.float64(weights[row])
        for c in range(x.shape[1]):
            weighted = weight * x[row, c]
            sums[0, c] += weighted
            sums[1, c] += weighted * x[row, c]
    return sums
