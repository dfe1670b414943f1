"""A clip that a client has encoded itself, and the safetensors file that it comes in."""

import math
import os
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import ModelCard

Rows = NDArray[np.float32]

TENSOR = "embeddings"
"""The name of the tensor, and of the form's field."""

_DTYPES = {name: np.dtype(it) for name, it in [("F32", "<f4"), ("F16", "<f2"), ("BF16", "<u2")]}
_LENGTH_BYTES = 8
_LONGEST_HEADER = 64 << 10
_LARGEST_VALUE = float(np.finfo(np.float16).max)
"""A larger one is infinite to a decoder in 16 bits, and can overflow in any."""
_TOWER_WINDOW_S = 30
"""A tower may round its rows up in each."""
_HEADER = TypeAdapter(dict[str, Any])


@dataclass(frozen=True)
class Embeddings:
    name: str
    """Of its tensor in Redis. No other rows ever have it."""
    rows: Rows
    tokens_per_second: float

    @property
    def seconds(self) -> float:
        return len(self.rows) / self.tokens_per_second

    @property
    def stated_seconds(self) -> float:
        """As a recording has."""
        return self.seconds


class _Tensor(BaseModel, strict=True):
    dtype: str
    shape: list[NonNegativeInt]
    data_offsets: list[NonNegativeInt]


@dataclass(frozen=True)
class EmbeddingsFile:
    """Blocks, so use it off the event loop.

    The library would load all of a file that has no path before anything could be checked, and
    gives numpy no bfloat16.
    """

    file: BinaryIO
    dtype: str
    shape: tuple[int, int]

    @classmethod
    def open(cls, file: BinaryIO, card: ModelCard) -> "EmbeddingsFile":
        """Only the header is read."""
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        tensor = _read_header(file)
        if tensor.dtype not in _DTYPES:
            raise _refusal(f"should be F32, F16 or BF16, not of the dtype {tensor.dtype[:20]!r}")
        if len(tensor.shape) != 2 or not tensor.shape[0]:
            raise _refusal(f"should have the shape [rows, {card.width}], not {tensor.shape!s:.80}")
        rows, width = tensor.shape
        if width != card.width:
            raise _refusal(f"have a width of {width!s:.20}, but the model takes {card.width}")
        if rows > (most := _most_rows(card)):
            raise _refusal(f"have too many rows: {rows!s:.20}, where the model takes up to {most}")
        expected, found = rows * width * _DTYPES[tensor.dtype].itemsize, size - file.tell()
        if found != expected:
            raise _damaged(f"its tensor takes {expected:,} bytes, but {found:,} follow its header")
        if tensor.data_offsets != [0, expected]:
            raise _damaged("its data_offsets do not match its tensor")
        return cls(file, tensor.dtype, (rows, width))

    @property
    def float32_bytes(self) -> int:
        return math.prod(self.shape) * _DTYPES["F32"].itemsize

    def read(self) -> Rows:
        dtype = _DTYPES[self.dtype]
        values = np.frombuffer(self.file.read(math.prod(self.shape) * dtype.itemsize), dtype)
        if self.dtype == "BF16":  # It is the upper half of a float32.
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        rows = values.astype(np.float32, copy=False).reshape(self.shape)
        largest = float(np.abs([rows.min(), rows.max()]).max())
        if not math.isfinite(largest):
            raise _refusal("hold a value that is not finite: NaN or infinity")
        if largest > _LARGEST_VALUE:
            raise _refusal(f"hold a value of size {largest:g}; the limit is {_LARGEST_VALUE:g}")
        return rows


def _most_rows(card: ModelCard) -> int:
    """Those of the longest clip, if the context has room for them."""
    windows = math.ceil(card.clip_seconds / _TOWER_WINDOW_S)
    rows = windows * math.ceil(_TOWER_WINDOW_S * card.tokens_per_second)
    return min(rows, card.context or rows)


def _read_header(file: BinaryIO) -> _Tensor:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if length > _LONGEST_HEADER:
        raise _damaged(f"it does not begin with a header of up to {_LONGEST_HEADER >> 10} KB")
    try:
        tensors = _HEADER.validate_json(file.read(length))
        tensors.pop("__metadata__", None)
        if (names := list(tensors)) != [TENSOR]:
            raise _refusal(f"file should hold one tensor, named '{TENSOR}', not {names!s:.200}")
        return _Tensor.model_validate(tensors[TENSOR])
    except ValidationError:
        raise _damaged("its header cannot be read") from None


def _damaged(cause: str) -> InvalidRequestError:
    return _refusal(f"file is damaged, or is not safetensors: {cause}")


def _refusal(fault: str) -> InvalidRequestError:
    return InvalidRequestError(f"The embeddings {fault}.", param=TENSOR, code="invalid_embeddings")
