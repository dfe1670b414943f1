"""The input audio that is not yet committed. Positions are samples since the call began."""

import numpy as np

from voxfleet_gateway.audio.levels import Samples

_SAMPLE_BYTES = np.dtype(np.float32).itemsize


class Tape:
    def __init__(self) -> None:
        self.start = 0
        self._data = bytearray()

    def __len__(self) -> int:
        return len(self._data) // _SAMPLE_BYTES

    @property
    def end(self) -> int:
        return self.start + len(self)

    def add(self, samples: Samples) -> None:
        self._data += samples.tobytes()

    def copy_before(self, position: int) -> Samples:
        return np.frombuffer(self._data[: self._offset(position)], np.float32)

    def drop_before(self, position: int) -> None:
        del self._data[: self._offset(position)]
        self.start = max(self.start, position)

    def _offset(self, position: int) -> int:
        return max(0, position - self.start) * _SAMPLE_BYTES
