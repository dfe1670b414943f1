"""Loops compiled with Numba, and a microkernel for the small matrix products inside them.

BLAS copies both matrices into its own layout on every call, which halves its speed on products that
fit in the cache. Numba cannot keep a block of sums in registers, so that part is LLVM IR.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., object])

HAS_AVX512 = bool(binding.get_host_cpu_features().get("avx512f"))


def compiled(function: F) -> F:
    """Compile a function's loops to this CPU's vector instructions, at its first call."""
    jit = numba.njit(nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")
    return cast(F, jit(function))


def microkernel(rows: int, columns: int) -> Callable[..., None]:
    """Make `multiply(a, a_row, b, b_at, b_step, out, out_at, out_step)`, for compiled functions.

    It multiplies `rows` rows of the matrix `a` by `columns` columns of `b`. The arrays are
    contiguous float32. In `b` and `out`, a block is given by the flat index of its first item and
    the distance between its rows. No bounds are checked.
    """
    vector = ir.VectorType(ir.FloatType(), columns)
    zeros, first_lane = vector(None), ir.VectorType(ir.IntType(32), columns)(None)

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        _, a_row, _, b_at, b_step, _, out_at, out_step = values
        a, b, out = (
            context.make_array(signature.args[at])(context, code, values[at]) for at in (0, 2, 5)
        )
        depth = code.extract_value(a.shape, 1)

        def address(array: Any, start: Any, step: Any, count: Any, kind: Any = vector) -> Any:
            item = code.gep(array.data, [code.add(start, code.mul(step, count))])
            return code.bitcast(item, kind.as_pointer())

        sums = {
            depth.type(row): cgutils.alloca_once(code, vector, zfill=True) for row in range(rows)
        }
        with cgutils.for_range(code, depth) as loop:
            right = code.load(address(b, b_at, b_step, loop.index), align=4)
            for row, total in sums.items():
                item = code.load(
                    address(a, loop.index, depth, code.add(a_row, row), vector.element)
                )
                left = code.insert_element(zeros, item, depth.type(0))
                left = code.shuffle_vector(left, zeros, first_lane)
                product = code.fmul(left, right, flags=["contract"])
                code.store(code.fadd(code.load(total), product, flags=["contract"]), total)
        for row, total in sums.items():
            code.store(code.load(total), address(out, out_at, out_step, row), align=4)

    def declare(
        _: Any, a: Any, a_row: Any, b: Any, b_at: Any, b_step: Any, out: Any, at: Any, step: Any
    ) -> Any:
        index = numba.int64
        return numba.void(a, index, b, index, index, out, index, index), generate

    return cast(Callable[..., None], intrinsic(declare))
