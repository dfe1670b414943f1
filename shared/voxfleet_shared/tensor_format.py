"""The safetensors format, written and read without copying.

The safetensors library copies each tensor while it holds the GIL, which for half an hour of audio
stalls every other request. The tests check this module against that library.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

_LENGTH_BYTES = 8
_NUMBERS = map(np.dtype, ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"))
_NAMES = {it: f"{it.kind.upper()}{it.itemsize * 8}" for it in _NUMBERS} | {np.dtype("?"): "BOOL"}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}


class SerialisedTensors:
    """The bytes of a safetensors file, as views of the tensors."""

    def __init__(self, tensors: Tensors, metadata: Mapping[str, str] | None = None) -> None:
        header: dict[str, Any] = {"__metadata__": dict(metadata)} if metadata else {}
        views, end = [], 0
        # The widest dtypes go first, so that every tensor is aligned.
        for name, tensor in sorted(tensors.items(), key=lambda each: -each[1].itemsize):
            offsets = [end, end := end + tensor.nbytes]
            header[name] = {
                "dtype": _NAMES[tensor.dtype],
                "shape": tensor.shape,
                "data_offsets": offsets,
            }
            views.append(np.ascontiguousarray(tensor).reshape(-1).view(np.uint8).data)
        text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
        text += b" " * (-len(text) % _LENGTH_BYTES)
        self.views = [memoryview(len(text).to_bytes(_LENGTH_BYTES, "little") + text), *views]
        self.size = sum(map(len, self.views))

    def parts(self, size: int) -> Iterator[bytes]:
        """Yield the bytes in parts of `size`. The last may be shorter."""
        for start in range(0, self.size, size):
            slices = []
            for view in self.views:
                slices.append(view[max(start, 0) : max(start + size, 0)])
                start -= len(view)
            yield b"".join(slices)


def load_tensors(content: NDArray[np.uint8]) -> Tensors:
    """Return views into the bytes of a safetensors file, which must be valid."""
    start = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES].tobytes(), "little")
    header, data = json.loads(content[_LENGTH_BYTES:start].tobytes()), content[start:]
    header.pop("__metadata__", None)
    return {
        name: data[slice(*it["data_offsets"])].view(_DTYPES[it["dtype"]]).reshape(it["shape"])
        for name, it in header.items()
    }
