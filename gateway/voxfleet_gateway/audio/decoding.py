"""Decodes audio to mono float32: a recording of any length in blocks, or a short clip whole."""

import asyncio
import contextlib
import copy
import functools
import io
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO, Protocol, Self

import av
import numpy as np

from voxfleet_gateway.audio.container import AudioTrack
from voxfleet_gateway.audio.crosstalk import BleedFilter
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.headers import SharedFile, invalid_audio, split_concatenated
from voxfleet_gateway.audio.samples import Samples, to_mono
from voxfleet_shared.errors import InvalidRequestError, TooLargeError
from voxfleet_shared.messages import SAMPLE_RATE

_CODEC_PADDING_S = 1.0
"""A codec's padding must not take a recording over the duration limit."""
_MIX_SAMPLES = 4 * SAMPLE_RATE
_MAX_SAMPLE = 2.0**31
_CLIP_BLOCK_SAMPLES = 10 * SAMPLE_RATE


class AudioSource(Protocol):
    @property
    def stated_seconds(self) -> float | None: ...

    @property
    def decoded_seconds(self) -> float: ...

    @property
    def channel_count(self) -> int: ...

    @property
    def damage(self) -> Sequence[str]:
        """Messages about what could not be decoded. Complete once every block has been read."""

    @property
    def is_duplicate(self) -> bool:
        """Whether this is a channel that mostly repeated another. Known once it has been read."""

    def blocks(self, size: int) -> Iterator[Samples]: ...

    def by_channel(self) -> Sequence["AudioSource"]:
        """Each channel without the others' bleed, to be read concurrently. This call blocks."""


class InMemoryAudio:
    """An `AudioSource` over samples that are already decoded."""

    channel_count = 1
    damage = ()
    is_duplicate = False

    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self.stated_seconds = self.decoded_seconds = len(samples) / SAMPLE_RATE

    def blocks(self, size: int) -> Iterator[Samples]:
        return (self._samples[at : at + size] for at in range(0, len(self._samples), size))

    def by_channel(self) -> Sequence[AudioSource]:
        return [self]


class Recording:
    """An `AudioSource` over an encoded file. Its calls block, so use it off the event loop.

    With `salvage`, a file that fails part-way yields what can be read, and reports its `damage`.
    """

    def __init__(
        self,
        file: BinaryIO,
        filename: str = "",
        rate: int = SAMPLE_RATE,
        *,
        salvage: bool = False,
        max_seconds: float = math.inf,
    ) -> None:
        whole = SharedFile(file)
        self._open = functools.partial(AudioTrack, split_concatenated(whole), filename, salvage)
        try:
            track = self._open()
        except InvalidRequestError:  # What looked like a second file may be part of the first.
            self._open = functools.partial(AudioTrack, [whole], filename, salvage)
            track = self._open()
        self._readers = [track]
        self._indices: Sequence[int | None] = [None]
        self._rate, self._max_seconds = rate, max_seconds
        self._bleed: BleedFilter | None = None
        self._channels: list[Recording] = []
        self._decoded_samples = 0
        self.tracks = track.tracks
        """The file's audio tracks. The main one is first, and by default only it is read."""
        self.before_downmix: Callable[[Samples], None] = lambda _: None
        """Is given each stretch of [samples, channels]."""
        self.channel_count = track.channels
        self.stated_seconds = track.stated_seconds
        """The duration that the file declares, if any."""
        if max_seconds < math.inf:
            track = self._open()
            measured = track.measure(max_seconds + _CODEC_PADDING_S)
            check_length(measured, max_seconds)
            self.stated_seconds, self.channel_count = (
                measured or self.stated_seconds,
                track.channels,
            )

    @property
    def decoded_seconds(self) -> float:
        return max(each._decoded_samples for each in [self, *self._channels]) / self._rate

    @property
    def damage(self) -> Sequence[str]:
        if self._channels:
            return self._channels[0].damage
        return list(dict.fromkeys(message for each in self._readers for message in each.damage))

    @property
    def is_duplicate(self) -> bool:
        return bool(self._bleed and self._bleed.is_duplicate)

    def with_tracks(self, indices: Sequence[int | None]) -> "Recording":
        """A new reading of some of the tracks. If there are several, each is one channel."""
        other = copy.copy(self)
        other._indices, other._readers = indices, [self._open(index) for index in indices]
        other._channels, other._decoded_samples = [], 0
        if indices != self._indices:
            other.channel_count = len(indices) if len(indices) > 1 else other._readers[0].channels
        return other

    def by_channel(self) -> Sequence[AudioSource]:
        self._channels = [self.with_tracks(self._indices) for _ in range(self.channel_count)]
        for number, channel in enumerate(self._channels):
            channel._bleed = BleedFilter(number, self.channel_count)
        return self._channels

    def blocks(self, size: int) -> Iterator[Samples]:
        """Blocks of `size` samples, and then what is left."""
        pieces = self._decode()
        mono = self._bleed.filter(pieces) if self._bleed else map(self._downmix, pieces)
        yield from _reblock(mono, size)
        if not self._decoded_samples:
            raise invalid_audio("The audio is too short: it has no samples that can be decoded.")

    def _downmix(self, channels: Samples) -> Samples:
        self.before_downmix(channels)
        return to_mono(channels)

    def _decode(self) -> Iterator[Samples]:
        """Pieces of [samples, channels]."""
        tracks = [_decode_track(reader, self._rate) for reader in self._readers]
        for piece in tracks[0] if len(tracks) == 1 else _as_channels(tracks):
            self._decoded_samples += len(piece)
            check_length(self.decoded_seconds, self._max_seconds)  # Packets may understate it.
            yield piece


def check_length(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds + _CODEC_PADDING_S:
        raise TooLargeError(
            f"The recording is too long: it may last up to {max_seconds:g} s "
            f"({max_seconds / 3600:.3g} hours; max_audio_s).",
            param="file",
            code="audio_too_long",
        )


def _decode_track(track: AudioTrack, rate: int) -> Iterator[Samples]:
    # Concatenated files may change rate or layout part-way, and a resampler takes only one.
    for _, frames in itertools.groupby(track.frames(), _frame_format):
        pending: list[Samples] = []
        count = 0
        for frame in _resample(track, frames, rate):
            pending.append(frame.to_ndarray().reshape(frame.samples, -1).astype(np.float32))
            count += frame.samples
            if count >= _MIX_SAMPLES:
                yield _join_finite(pending)
                pending, count = [], 0
        if pending:
            yield _join_finite(pending)


def _resample(
    track: AudioTrack, frames: Iterable[av.AudioFrame], rate: int
) -> Iterator[av.AudioFrame]:
    resampler = av.AudioResampler(format="flt", rate=rate)
    try:
        for frame in frames:
            frame.pts = None
            yield from resampler.resample(frame)
        yield from resampler.resample(None)
    except av.FFmpegError as error:
        track.handle_error(error)


def _frame_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _join_finite(pieces: list[Samples]) -> Samples:
    channels = np.concatenate(pieces)
    channels[~(np.abs(channels) <= _MAX_SAMPLE)] = 0  # Also catches NaN.
    return channels


def _as_channels(tracks: Sequence[Iterator[Samples]]) -> Iterator[Samples]:
    """Downmix each track to one channel. A track that ends early is padded with silence."""
    columns = [_reblock(map(to_mono, track), _MIX_SAMPLES) for track in tracks]
    for blocks in itertools.zip_longest(*columns, fillvalue=np.empty(0, np.float32)):
        length = max(map(len, blocks))
        yield np.stack([np.pad(block, (0, length - len(block))) for block in blocks], axis=1)


def _reblock(pieces: Iterable[Samples], size: int) -> Iterator[Samples]:
    buffer = np.empty(0, np.float32)
    for samples in pieces:
        buffer = np.concatenate([buffer, samples])
        while len(buffer) >= size:
            yield buffer[:size]
            buffer = buffer[size:]
    if len(buffer):
        yield buffer


@dataclass(frozen=True)
class ClipFile:
    """A clip that is decoded only as it is transcribed, so it is never all in memory."""

    content: bytes
    filename: str
    param: str
    limit_s: float
    seconds: float

    @classmethod
    async def measure(cls, content: bytes, filename: str, param: str, limit_s: float) -> Self:
        clip = cls(content, filename, param, limit_s, seconds=0)
        with clip_errors(param, limit_s):
            return replace(clip, seconds=(await clip.open()).stated_seconds or 0)

    async def open(self) -> Recording:
        file = io.BytesIO(self.content)
        return await asyncio.to_thread(Recording, file, self.filename, max_seconds=self.limit_s)


Clip = Samples | ClipFile | Embeddings
"""Audio that a model takes whole, with no chunking and no VAD."""


def seconds_of(clip: Clip) -> float:
    return len(clip) / SAMPLE_RATE if isinstance(clip, np.ndarray) else clip.seconds


async def read_clip(
    file: BinaryIO,
    filename: str,
    param: str,
    limit_s: float,
    rate: int = SAMPLE_RATE,
    reserve: Callable[[int], None] = lambda _: None,
) -> Samples:
    """Decoding stops as soon as the clip is too long, or `reserve` refuses more bytes."""
    samples = bytearray()  # It grows in place, where joining blocks would double the memory.
    with clip_errors(param, limit_s):
        recording = await asyncio.to_thread(Recording, file, filename, rate)
        blocks = recording.blocks(_CLIP_BLOCK_SAMPLES)
        while (block := await asyncio.to_thread(next, blocks, None)) is not None:
            if recording.decoded_seconds > limit_s:
                raise _too_long(param, limit_s)
            reserve(block.nbytes)
            samples += block.data
    return np.frombuffer(samples, np.float32)


@contextlib.contextmanager
def clip_errors(param: str, limit_s: float) -> Iterator[None]:
    """Make the decoder's errors, which describe an upload, describe the clip in `param`."""
    try:
        yield
    except TooLargeError:
        raise _too_long(param, limit_s) from None
    except InvalidRequestError as error:
        error.param = param
        raise


def _too_long(param: str, limit_s: float) -> InvalidRequestError:
    message = f"The clip is too long: it may last up to {limit_s:g} s."
    return InvalidRequestError(message, param=param, code="audio_too_long")
