"""A client's precomputed audio embeddings, and the safetensors file that they come in."""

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

EMBEDDINGS_TENSOR = "embeddings"
"""The name of the tensor, and of the form's field."""

_DTYPES = {name: np.dtype(it) for name, it in [("F32", "<f4"), ("F16", "<f2"), ("BF16", "<u2")]}
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 64 << 10
_MAX_VALUE = float(np.finfo(np.float16).max)
"""A larger value is infinite in float16, and can overflow a decoder of any dtype."""
_TOWER_WINDOW_S = 30
"""An audio tower may round up its number of rows in each such window."""
_HEADER = TypeAdapter(dict[str, Any])


@dataclass(frozen=True)
class Embeddings:
    name: str
    """The name of its tensor in Redis, which is never reused for other rows."""
    rows: Rows
    tokens_per_second: float

    @property
    def seconds(self) -> float:
        return len(self.rows) / self.tokens_per_second

    # As in `AudioSource`, so that the pipeline can take either.
    stated_seconds = decoded_seconds = seconds
    damage = ()


class _TensorHeader(BaseModel, strict=True):
    dtype: str
    shape: list[NonNegativeInt]
    data_offsets: list[NonNegativeInt]


@dataclass(frozen=True)
class EmbeddingsFile:
    """Its methods block, so call them off the event loop.

    The safetensors library is not used: it would load all of a file that has no path before
    anything could be checked, and it gives NumPy no bfloat16.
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
            raise _invalid(f"should be F32, F16 or BF16, not of the dtype {tensor.dtype[:20]!r}")
        if len(tensor.shape) != 2 or not tensor.shape[0]:
            raise _invalid(f"should have the shape [rows, {card.width}], not {tensor.shape!s:.80}")
        rows, width = tensor.shape
        if width != card.width:
            raise _invalid(f"have a width of {width!s:.20}, but the model takes {card.width}")
        if rows > (limit := _max_rows(card)):
            raise _invalid(f"have too many rows: {rows!s:.20}, where the model takes up to {limit}")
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
            raise _invalid("hold a value that is not finite: NaN or infinity")
        if largest > _MAX_VALUE:
            raise _invalid(f"hold a value of size {largest:g}; the limit is {_MAX_VALUE:g}")
        return rows


def _max_rows(card: ModelCard) -> int:
    """The rows of the longest clip, limited to the LLM's context length."""
    windows = math.ceil(card.clip_seconds / _TOWER_WINDOW_S)
    rows = windows * math.ceil(_TOWER_WINDOW_S * card.tokens_per_second)
    return min(rows, card.context or rows)


def _read_header(file: BinaryIO) -> _TensorHeader:
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if length > _MAX_HEADER_BYTES:
        raise _damaged(f"it does not begin with a header of up to {_MAX_HEADER_BYTES >> 10} KB")
    try:
        tensors = _HEADER.validate_json(file.read(length))
        tensors.pop("__metadata__", None)
        if (names := list(tensors)) != [EMBEDDINGS_TENSOR]:
            expected = f"one tensor, named '{EMBEDDINGS_TENSOR}'"
            raise _invalid(f"file should hold {expected}, not {names!s:.200}")
        return _TensorHeader.model_validate(tensors[EMBEDDINGS_TENSOR])
    except ValidationError:
        raise _damaged("its header cannot be read") from None


def _damaged(cause: str) -> InvalidRequestError:
    return _invalid(f"file is damaged, or is not safetensors: {cause}")


def _invalid(problem: str) -> InvalidRequestError:
    message = f"The embeddings {problem}."
    return InvalidRequestError(message, param=EMBEDDINGS_TENSOR, code="invalid_embeddings")
