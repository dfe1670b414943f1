"""One-dimensional convolution in float32, by Winograd's minimal filtering (Toom-Cook).

A tile of `n` input rows gives `n - taps + 1` output rows from `n` matrix products, where the direct
method takes `taps` for each output. The cost is in rounding error, which grows 5 dB for each row of
the tile, from -120 dB at 8.
"""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", bound=Callable[..., object])
Floats = NDArray[np.float32]
Steps = tuple[int, int]
"""How many rows apart the tiles start, and how many apart the rows of a tile are."""


def compiled(function: F) -> F:
    """Compile a function's loops to this CPU's vector instructions, at its first call."""
    jit = numba.njit(nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
    return cast(F, jit(function))


def transform_kernel(weight: NDArray[np.floating], tile: int) -> Floats:
    """[out, in, taps] to [tile, in, out]. `taps` must be odd, and `tile` a multiple of four."""
    return np.tensordot(_vandermonde(tile, weight.shape[2]), weight.T, 1).astype(np.float32)


class WinogradConv:
    """`kernel` is from `transform_kernel`. Signals are [time, channels], and contiguous."""

    def __init__(self, kernel: Floats, taps: int, dilation: int) -> None:
        self._kernel, self._dilation = kernel, dilation
        self._to_points, self._from_points = _transforms(len(kernel), taps)
        self.outputs_per_tile = len(self._from_points)
        self.step = self.outputs_per_tile * dilation
        """The output's length must be a multiple of this."""
        self.context = (taps - 1) * dilation
        """The input is this much longer than the output."""

    def __call__(self, x: Floats, out: Floats) -> None:
        tile, channels, _ = self._kernel.shape
        count = len(out) // self.step
        # With each `dilation` rows side by side, the convolution is not dilated.
        width, outputs = self._dilation * channels, self.outputs_per_tile
        points = np.empty((tile * count, width), np.float32)
        _transform(self._to_points, count, x.reshape(-1, width), (outputs, 1), points, (1, count))
        products = (points.reshape(tile, -1, channels) @ self._kernel).reshape(-1, width)
        _transform(
            self._from_points, count, products, (1, count), out.reshape(-1, width), (outputs, 1)
        )


@compiled
def _transform(
    matrix: Floats, tiles: int, x: Floats, x_steps: Steps, out: Floats, out_steps: Steps
) -> None:
    """Multiply each tile by `matrix`, two rows by four columns at a time, which fit in registers.

    BLAS takes twice as long over products this small.
    """
    for tile in range(tiles):
        for row in range(0, matrix.shape[0], 2):
            to = tile * out_steps[0] + row * out_steps[1]
            first, second = out[to], out[to + out_steps[1]]
            first[:] = 0
            second[:] = 0
            for column in range(0, matrix.shape[1], 4):
                step = x_steps[1]
                at = tile * x_steps[0] + column * step
                x0, x1, x2, x3 = x[at], x[at + step], x[at + 2 * step], x[at + 3 * step]
                a0, a1, a2, a3 = matrix[row, column : column + 4]
                b0, b1, b2, b3 = matrix[row + 1, column : column + 4]
                for c in range(x.shape[1]):
                    v0, v1, v2, v3 = x0[c], x1[c], x2[c], x3[c]
                    first[c] += a0 * v0 + a1 * v1 + a2 * v2 + a3 * v3
                    second[c] += b0 * v0 + b1 * v1 + b2 * v2 + b3 * v3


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
