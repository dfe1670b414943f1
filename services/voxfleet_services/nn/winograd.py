"""One-dimensional convolution in float32, by Winograd's minimal filtering (Toom-Cook).

A tile of `n` input rows gives `n - taps + 1` output rows from `n` matrix products, where the direct
method takes `taps` for each output. The cost is in rounding error, which grows 5 dB for each row of
the tile, from -120 dB at 8.
"""

import functools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.nn.microkernel import HAS_AVX512, cache_on_disk, compiled, microkernel

Floats = NDArray[np.float32]

_PANEL, _ROWS = 16, 12 if HAS_AVX512 else 6
"""The sums of so many columns and rows fill twelve vector registers."""
_TRANSFORM_COLUMNS = 64 if HAS_AVX512 else 32
_GROUP_ROWS = 48
"""So many tiles are transformed and multiplied together, which keeps them in the L2 cache."""
_PLANE_ROWS = _GROUP_ROWS + 1
"""The spare row keeps a tile's points from competing for the same sets of the cache."""
_multiply, _transform = microkernel(_ROWS, _PANEL), microkernel(2, _TRANSFORM_COLUMNS)


def transform_kernel(weight: NDArray[np.floating], tile: int) -> Floats:
    """[channels, channels, taps] to [tile, panels, channels, panel]."""
    channels, _, taps = weight.shape
    if channels % 64 or tile % 2 or not taps % 2:
        raise ValueError("channels must come in 64s, with an even tile and an odd number of taps")
    kernel = np.tensordot(_vandermonde(tile, taps), weight.T, 1)
    return kernel.reshape(tile, channels, -1, _PANEL).swapaxes(1, 2).astype(np.float32, order="C")


def cache_convolution(cache_dir: Path) -> None:
    cache_on_disk(_convolve, cache_dir, Path(__file__).parent)


class WinogradConv:
    """`kernel` is from `transform_kernel`. Signals are [time, channels], and contiguous."""

    def __init__(self, kernel: Floats, taps: int, dilation: int) -> None:
        self._kernel, self._dilation = kernel, dilation
        self._transforms = _transforms(len(kernel), taps)
        self.step = (len(kernel) - taps + 1) * dilation
        """The output's length must be a multiple of this."""
        self.context = (taps - 1) * dilation
        """The input is this much longer than the output."""

    def __call__(self, x: Floats) -> Floats:
        length, channels = len(x) - self.context, self._kernel.shape[2]
        if length % self.step or x.shape[1] != channels or not x.flags.c_contiguous:
            raise ValueError(f"cannot convolve an array of shape {x.shape}")
        out = np.empty((length, channels), np.float32)
        _convolve(x, self._kernel, *self._transforms, self._dilation, out)
        return out


@compiled
def _convolve(
    x: Floats, kernel: Floats, to_points: Floats, from_points: Floats, dilation: int, out: Floats
) -> None:
    (outputs, tile), channels = from_points.shape, x.shape[1]
    # Each of a dilation's phases has tiles of its own, whose rows are that far apart.
    tiles, step, plane = len(out) // outputs, dilation * channels, _PLANE_ROWS * channels
    points = np.zeros((tile * _PLANE_ROWS, channels), np.float32)
    products = np.empty((tile * _PLANE_ROWS, channels), np.float32)
    for first in range(0, tiles, _GROUP_ROWS):
        count = min(_GROUP_ROWS, tiles - first)
        for each in range(count):
            start = _tile_start(first + each, outputs, dilation) * channels
            for c in range(0, channels, _TRANSFORM_COLUMNS):
                for row in range(0, tile, 2):
                    to = row * plane + each * channels + c
                    _transform(to_points, row, x, start + c, step, points, to, plane)
        _multiply_points(points, kernel, count, products)
        for each in range(count):
            start = _tile_start(first + each, outputs, dilation) * channels
            for c in range(0, channels, _TRANSFORM_COLUMNS):
                for row in range(0, outputs, 2):
                    to = start + row * step + c
                    _transform(
                        from_points, row, products, each * channels + c, plane, out, to, step
                    )


@compiled
def _multiply_points(points: Floats, kernel: Floats, count: int, products: Floats) -> None:
    channels = points.shape[1]
    for point in range(len(kernel)):
        for c in range(0, channels, _PANEL):
            panel = (point * channels + c) * channels
            for row in range(point * _PLANE_ROWS, point * _PLANE_ROWS + count, _ROWS):
                to = row * channels + c
                _multiply(points, row, kernel, panel, _PANEL, products, to, channels)


@compiled
def _tile_start(index: int, outputs: int, dilation: int) -> int:
    return index // dilation * outputs * dilation + index % dilation


@functools.cache
def _transforms(tile: int, taps: int) -> tuple[Floats, Floats]:
    to_points = np.linalg.inv(_vandermonde(tile, tile)).T
    from_points = _vandermonde(tile, tile - taps + 1).T
    return to_points.astype(np.float32, order="C"), from_points.astype(np.float32, order="C")


def _vandermonde(points: int, terms: int) -> NDArray[np.float64]:
    """Points spaced evenly on the projective line are far better conditioned than 0, ±1, ±2..."""
    angles, powers = np.pi * np.arange(points)[:, None] / points, np.arange(terms)
    matrix: NDArray[np.float64] = np.sin(angles) ** powers * np.cos(angles) ** powers[::-1]
    return matrix
