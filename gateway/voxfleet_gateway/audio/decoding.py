"""Decodes a recording of any length to blocks of mono, keeping to the file's own clock."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Protocol

import av
import numpy as np

from voxfleet_gateway.audio.container import invalid_audio, open_container
from voxfleet_gateway.audio.levels import Samples, to_mono
from voxfleet_shared.messages import SAMPLE_RATE

_SHORTEST_GAP_S = 0.1
_LONGEST_GAP_S = 3600
_LONGEST_BROADCAST_GAP_S = 10
"""Broadcast streams restart their clocks, so a longer jump in one is not a gap."""
_MIX_SAMPLES = 4 * SAMPLE_RATE
_LARGEST_SAMPLE = 2.0**31


class Source(Protocol):
    @property
    def stated_seconds(self) -> float | None: ...

    @property
    def decoded_seconds(self) -> float: ...

    def blocks(self, size: int) -> Iterator[Samples]: ...


class Decoded:
    """Samples that are already in memory."""

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self.stated_seconds = self.decoded_seconds = len(samples) / SAMPLE_RATE

    def blocks(self, size: int) -> Iterator[Samples]:
        return (self._samples[at : at + size] for at in range(0, len(self._samples), size))


class Recording:
    """Blocks, so use it off the event loop."""

    def __init__(self, file: BinaryIO, filename: str = "", rate: int = SAMPLE_RATE) -> None:
        self._rate = rate
        self._container = open_container(file, filename)
        stream = self._container.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise invalid_audio("The file has no audio track that can be decoded.")
        self._stream = stream
        self._decoded_samples = 0

    @property
    def stated_seconds(self) -> float | None:
        """What the header claims, if anything."""
        return self._container.duration / av.time_base if self._container.duration else None

    @property
    def decoded_seconds(self) -> float:
        return self._decoded_samples / self._rate

    def blocks(self, size: int) -> Iterator[Samples]:
        """Blocks of `size` samples, and then what is left."""
        held = np.empty(0, np.float32)
        with self._container, self._explaining_damage():
            for samples in self._mono():
                self._decoded_samples += len(samples)
                held = np.concatenate([held, samples])
                while len(held) >= size:
                    yield held[:size]
                    held = held[size:]
        if not self._decoded_samples:
            raise invalid_audio("The audio is too short: it has no samples that can be decoded.")
        if len(held):
            yield held

    @contextlib.contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            where = f"after {self.decoded_seconds:.0f} s"
            changed = isinstance(error, av.error.PatchWelcomeError)
            cause = (
                "its format changes in a way that is not supported" if changed else error.strerror
            )
            raise invalid_audio(f"The file cannot be read {where}: {cause}.") from None

    def _mono(self) -> Iterator[Samples]:
        # Joined files may change rate or layout part-way, and a resampler takes only one.
        for _, frames in itertools.groupby(self._with_gaps_filled(self._frames()), _shape):
            pending: list[Samples] = []
            count = 0
            for frame in _resampled(frames, self._rate):
                pending.append(frame.to_ndarray().reshape(frame.samples, -1).astype(np.float32))
                count += frame.samples
                if count >= _MIX_SAMPLES:
                    yield _mixed(pending)
                    pending, count = [], 0
            if pending:
                yield _mixed(pending)

    def _frames(self) -> Iterator[av.AudioFrame]:
        for packet in self._container.demux(self._stream):
            # A packet that will not decode leaves a gap, which is filled like any other.
            with contextlib.suppress(av.FFmpegError):
                yield from (frame for frame in packet.decode() if frame.samples)

    def _with_gaps_filled(self, frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        """Dropped packets and a late-starting track become silence, so later times stay true."""
        broadcast = av.format.Flags.ts_discont in av.format.Flags(self._container.format.flags)
        longest_gap = _LONGEST_BROADCAST_GAP_S if broadcast else _LONGEST_GAP_S
        clock = (self._container.start_time or 0) / av.time_base
        for frame in frames:
            gap = 0 if frame.time is None else frame.time - clock
            if _SHORTEST_GAP_S < gap <= longest_gap:
                yield from _silence_like(frame, gap)
            clock += frame.samples / frame.sample_rate + (gap if abs(gap) > _SHORTEST_GAP_S else 0)
            yield frame


def _shape(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _resampled(frames: Iterable[av.AudioFrame], rate: int) -> Iterator[av.AudioFrame]:
    resampler = av.AudioResampler(format="flt", rate=rate)
    for frame in frames:
        frame.pts = None
        yield from resampler.resample(frame)
    yield from resampler.resample(None)


def _silence_like(frame: av.AudioFrame, seconds: float) -> Iterator[av.AudioFrame]:
    zero = b"\x80" if frame.format.name.startswith("u8") else b"\0"
    for remaining in range(round(seconds * frame.sample_rate), 0, -frame.sample_rate):
        silence = av.AudioFrame(frame.format, frame.layout, min(remaining, frame.sample_rate))
        silence.sample_rate = frame.sample_rate
        for plane in silence.planes:
            plane.update(zero * plane.buffer_size)
        yield silence


def _mixed(pieces: list[Samples]) -> Samples:
    channels = np.concatenate(pieces)
    channels[~(np.abs(channels) <= _LARGEST_SAMPLE)] = 0  # Also catches NaN.
    return to_mono(channels)
