"""Decodes a recording of any length to blocks of mono, keeping to the file's own clock."""

import copy
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, Protocol

import av
import numpy as np

from voxfleet_gateway.audio.container import SharedFile, invalid_audio
from voxfleet_gateway.audio.levels import Samples, to_mono
from voxfleet_gateway.audio.track import Track
from voxfleet_shared.errors import TooLargeError
from voxfleet_shared.messages import SAMPLE_RATE

_LEEWAY_S = 1.0
"""A codec pads a recording that is just within the limit."""
_MIX_SAMPLES = 4 * SAMPLE_RATE
_LARGEST_SAMPLE = 2.0**31


class Source(Protocol):
    @property
    def stated_seconds(self) -> float | None: ...

    @property
    def decoded_seconds(self) -> float: ...

    @property
    def channel_count(self) -> int: ...

    @property
    def damage(self) -> Sequence[str]:
        """What could not be read, in words. It is known once the blocks have been."""

    def blocks(self, size: int) -> Iterator[Samples]: ...

    def by_channel(self) -> Sequence["Source"]:
        """A source for each channel. They may be read at the same time. This blocks."""


class Decoded:
    """Samples that are already in memory."""

    channel_count = 1
    damage = ()

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self.stated_seconds = self.decoded_seconds = len(samples) / SAMPLE_RATE

    def blocks(self, size: int) -> Iterator[Samples]:
        return (self._samples[at : at + size] for at in range(0, len(self._samples), size))

    def by_channel(self) -> Sequence[Source]:
        return [self]


class Recording:
    """Blocks, so use it off the event loop.

    With `salvage`, a file that fails part-way gives what can be read, and tells of its `damage`.
    """

    def __init__(
        self,
        file: BinaryIO,
        filename: str = "",
        rate: int = SAMPLE_RATE,
        *,
        salvage: bool = False,
        longest_s: float = math.inf,
    ) -> None:
        self._open = functools.partial(Track, SharedFile(file), filename, salvage)
        self._track = self._open()
        self._rate, self._longest_s = rate, longest_s
        self._channel: int | None = None
        self._channels: list[Recording] = []
        self._decoded_samples = 0
        self.channel_count = self._track.channels
        self.stated_seconds = self._track.stated_seconds
        """What the file claims, if anything."""
        if longest_s < math.inf:
            measured = self._open().measure(longest_s + _LEEWAY_S)
            self._check_length(measured)
            self.stated_seconds = measured or self.stated_seconds

    @property
    def decoded_seconds(self) -> float:
        return max(each._decoded_samples for each in [self, *self._channels]) / self._rate

    @property
    def damage(self) -> Sequence[str]:
        return self._channels[0].damage if self._channels else self._track.damage

    def by_channel(self) -> Sequence[Source]:
        self._channels = [self._only(channel) for channel in range(self.channel_count)]
        return self._channels

    def blocks(self, size: int) -> Iterator[Samples]:
        """Blocks of `size` samples, and then what is left."""
        held = np.empty(0, np.float32)
        for samples in self._mono():
            self._decoded_samples += len(samples)
            self._check_length(self.decoded_seconds)  # The packets may have understated it.
            held = np.concatenate([held, samples])
            while len(held) >= size:
                yield held[:size]
                held = held[size:]
        if not self._decoded_samples:
            raise invalid_audio("The audio is too short: it has no samples that can be decoded.")
        if len(held):
            yield held

    def _only(self, channel: int) -> "Recording":
        part = copy.copy(self)
        part._track, part._channel, part._channels = self._open(), channel, []
        return part

    def _check_length(self, seconds: float) -> None:
        if seconds > self._longest_s + _LEEWAY_S:
            raise TooLargeError(
                f"The recording is too long: it may last up to {self._longest_s:g} s "
                f"({self._longest_s / 3600:.3g} hours; max_audio_s).",
                param="file",
                code="audio_too_long",
            )

    def _mono(self) -> Iterator[Samples]:
        # Joined files may change rate or layout part-way, and a resampler takes only one.
        for _, frames in itertools.groupby(self._track.frames(), _shape):
            pending: list[Samples] = []
            count = 0
            for frame in self._resampled(frames):
                pending.append(frame.to_ndarray().reshape(frame.samples, -1).astype(np.float32))
                count += frame.samples
                if count >= _MIX_SAMPLES:
                    yield _mixed(pending, self._channel)
                    pending, count = [], 0
            if pending:
                yield _mixed(pending, self._channel)

    def _resampled(self, frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        resampler = av.AudioResampler(format="flt", rate=self._rate)
        try:
            for frame in frames:
                frame.pts = None
                yield from resampler.resample(frame)
            yield from resampler.resample(None)
        except av.FFmpegError as error:
            self._track.stumble(error)


def _shape(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _mixed(pieces: list[Samples], only: int | None) -> Samples:
    channels = np.concatenate(pieces)
    channels[~(np.abs(channels) <= _LARGEST_SAMPLE)] = 0  # Also catches NaN.
    if only is None:
        return to_mono(channels)
    return channels[:, only] if only < channels.shape[1] else np.zeros(len(channels), np.float32)
