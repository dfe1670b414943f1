"""Raw PCM that is transcribed while it is still arriving."""

import asyncio
from collections.abc import Iterator, Sequence

import av
import numpy as np

from voxfleet_gateway.audio.decoding import AudioSource, check_length
from voxfleet_gateway.audio.samples import Samples, from_frames, to_frame, to_mono
from voxfleet_shared.messages import SAMPLE_RATE

_BUFFER_BYTES = 256 << 10


class IncomingAudio:
    """An `AudioSource` that holds about one block, so a sender waits for the workers.

    Await `wait_for` before each block is taken: a thread must not wait for a slow sender.
    """

    channel_count = 1
    damage = ()
    is_duplicate = False
    stated_seconds = None

    def __init__(self, rate: int, width: int, channels: int, max_seconds: float) -> None:
        """Samples are little-endian integers of `width` bytes, as in a WAV file."""
        self._rate, self._width, self._channels = rate, width, channels
        self._max_seconds = max_seconds
        self._resampler = av.AudioResampler(rate=SAMPLE_RATE)
        self._pcm = bytearray()
        self._received_bytes = 0
        self._samples: Samples = np.empty(0, np.float32)
        self._pieces: asyncio.Queue[tuple[bytes, bool]] = asyncio.Queue(1)
        """Whole frames, and whether they are the last."""
        self._has_ended = False
        self.decoded_seconds = 0.0

    async def write(self, pcm: bytes) -> None:
        frame_bytes = self._width * self._channels
        self._received_bytes += len(pcm)
        check_length(self._received_bytes / frame_bytes / self._rate, self._max_seconds)
        self._pcm += pcm
        if len(self._pcm) >= _BUFFER_BYTES:
            await self._pieces.put((self._take_frames(), False))

    async def end(self) -> None:
        await self._pieces.put((self._take_frames(), True))

    async def wait_for(self, size: int) -> None:
        """Wait until there are `size` samples, or no more will come."""
        while len(self._samples) < size and not self._has_ended:
            pcm, self._has_ended = await self._pieces.get()
            await asyncio.to_thread(self._decode, pcm)

    def blocks(self, size: int) -> Iterator[Samples]:
        while len(self._samples):
            block, self._samples = self._samples[:size], self._samples[size:]
            self.decoded_seconds += len(block) / SAMPLE_RATE
            yield block

    def by_channel(self) -> Sequence[AudioSource]:
        return [self]

    def _take_frames(self) -> bytes:
        size = len(self._pcm) - len(self._pcm) % (self._width * self._channels)
        frames = bytes(self._pcm[:size])
        del self._pcm[:size]
        return frames

    def _decode(self, pcm: bytes) -> None:
        # Each sample becomes the high bytes of a 32-bit one.
        wide = np.zeros((len(pcm) // self._width, 4), np.uint8)
        wide[:, -self._width :] = np.frombuffer(pcm, np.uint8).reshape(-1, self._width)
        if self._width == 1:
            wide[:, -1] ^= 0x80  # Only 8-bit samples are unsigned.
        channels = wide.view("<i4").reshape(-1, self._channels).astype(np.float32)
        channels /= 2**31
        frames = self._resampler.resample(to_frame(to_mono(channels), self._rate)) if pcm else []
        if self._has_ended:
            frames += self._resampler.resample(None)
        self._samples = np.concatenate([self._samples, from_frames(frames)])
