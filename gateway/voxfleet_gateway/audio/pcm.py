"""An upload of raw samples, which must not be probed: some begin just as an MP3 does."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from voxfleet_gateway.audio.decoding import AudioSource, check_length
from voxfleet_gateway.audio.headers import SharedFile, has_header, invalid_audio
from voxfleet_gateway.audio.samples import Samples
from voxfleet_shared.messages import SAMPLE_RATE

_SAMPLE_BYTES = 2


def is_raw(file: BinaryIO) -> bool:
    """A file that was called raw by mistake would be transcribed as noise, or at another speed."""
    return not has_header(SharedFile(file))


class RawPcm:
    """An `AudioSource` over 16-bit little-endian mono samples at 16 kHz. Reading it blocks."""

    channel_count = 1
    damage = ()
    is_duplicate = False

    def __init__(self, file: BinaryIO, max_seconds: float) -> None:
        whole = SharedFile(file)
        if not (count := whole.size // _SAMPLE_BYTES):
            raise invalid_audio("The file is empty.")
        self._file = whole.part(0, count * _SAMPLE_BYTES)
        self.stated_seconds = self.decoded_seconds = count / SAMPLE_RATE
        check_length(self.stated_seconds, max_seconds)

    def blocks(self, size: int) -> Iterator[Samples]:
        for offset in range(0, self._file.size, size * _SAMPLE_BYTES):
            pcm = np.frombuffer(self._file.read(offset, size * _SAMPLE_BYTES), "<i2")
            yield pcm / np.float32(2**15)

    def by_channel(self) -> Sequence[AudioSource]:
        return [self]
