"""Encodes speech, live or as a file, with the FFmpeg that PyAV bundles."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.audio.levels import Samples

OUTPUT_RATE = 24_000

_FULL_SCALE = 2**15
_RESAMPLER_PADDING_S = 0.02


class AudioFormat(StrEnum):
    MP3 = "mp3"
    OPUS = "opus"
    AAC = "aac"
    FLAC = "flac"
    WAV = "wav"
    PCM = "pcm"

    @property
    def media_type(self) -> str:
        return _RECIPES[self].media_type

    @property
    def bytes_per_second(self) -> int:
        """For FLAC, the most that it takes."""
        bitrate = _RECIPES[self].codec_options.get("b")
        return int(bitrate.removesuffix("k")) * 1000 // 8 if bitrate else 2 * OUTPUT_RATE


@dataclass(frozen=True)
class _Recipe:
    media_type: str
    muxer: str
    codec: str
    codec_options: dict[str, str] = field(default_factory=dict)
    live_options: dict[str, str] = field(default_factory=dict)


_RECIPES = {
    AudioFormat.MP3: _Recipe(
        "audio/mpeg", "mp3", "libmp3lame", {"b": "64k"}, {"id3v2_version": "0"}
    ),
    # A page for every packet: Ogg would otherwise gather a second of them.
    AudioFormat.OPUS: _Recipe("audio/ogg", "ogg", "libopus", {"b": "48k"}, {"page_duration": "1"}),
    AudioFormat.AAC: _Recipe("audio/aac", "adts", "aac", {"b": "64k", "aac_coder": "fast"}),
    AudioFormat.FLAC: _Recipe(
        "audio/flac", "flac", "flac", {"frame_size": "1152"}, {"metadata_header_padding": "0"}
    ),
    AudioFormat.WAV: _Recipe("audio/wav", "wav", "pcm_s16le"),
    AudioFormat.PCM: _Recipe("audio/pcm", "s16le", "pcm_s16le"),
}


class _Outbox:
    """Cannot seek, so a muxer marks lengths as unknown and never goes back to its header."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(data)
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


class _GuardedFile:
    """Keeps a file's failure from FFmpeg, which would go on to fail again with its cause lost."""

    def __init__(self, file: BinaryIO) -> None:
        self.failure: Exception | None = None
        self._file = file

    def write(self, data: bytes) -> int:
        return self._attempt(self._file.write, data, otherwise=len(data))

    def seek(self, offset: int, whence: int) -> int:
        return self._attempt(self._file.seek, offset, whence, otherwise=offset)

    def tell(self) -> int:
        return self._attempt(self._file.tell, otherwise=0)

    def _attempt(self, action: Callable[..., int], *arguments: Any, otherwise: int) -> int:
        if not self.failure:
            try:
                return action(*arguments)
            except (OSError, ValueError) as error:  # A cancelled request closes the file.
                self.failure = error
        return otherwise


class FileEncoder:
    """A file that can seek gets the true lengths in its header."""

    def __init__(self, format: AudioFormat, file: BinaryIO | _Outbox) -> None:
        recipe = _RECIPES[format]
        options = {"flush_packets": "1", **recipe.live_options} if isinstance(file, _Outbox) else {}
        self._file = file if isinstance(file, _Outbox) else _GuardedFile(file)
        # `bitexact` leaves out the encoder's name, so a WAV header has its customary 44 bytes.
        options = {"fflags": "bitexact", **options}
        self._container = av.open(self._file, "w", format=recipe.muxer, container_options=options)
        stream = self._container.add_stream(
            recipe.codec, OUTPUT_RATE, recipe.codec_options, layout="mono"
        )
        assert isinstance(stream, av.AudioStream)
        self._stream = stream
        self._written_samples = 0
        self._container.start_encoding()

    def write(self, samples: Samples) -> None:
        if len(samples):
            frame = to_frame(quantised(samples), OUTPUT_RATE)
            frame.pts = self._written_samples
            self._written_samples += len(samples)
            self._container.mux(self._stream.encode(frame))
        self._check_file()

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))
        self._check_file()

    def _check_file(self) -> None:
        if isinstance(self._file, _GuardedFile) and self._file.failure:
            raise self._file.failure


class StreamEncoder:
    """One live stream of mono at `OUTPUT_RATE`. Only the codec's last few frames are held back."""

    def __init__(self, format: AudioFormat) -> None:
        self._outbox = _Outbox()
        self._writer = FileEncoder(format, self._outbox)

    def feed(self, samples: Samples) -> bytes:
        self._writer.write(samples)
        return self._outbox.take()

    def finish(self) -> bytes:
        self._writer.close()
        return self._outbox.take()


def encode_whole(format: AudioFormat, blocks: Iterable[Samples], file: BinaryIO) -> None:
    with contextlib.closing(FileEncoder(format, file)) as writer:
        for block in blocks:
            writer.write(block)


def resample(samples: Samples, from_rate: int, to_rate: int) -> Samples:
    """For a whole piece: blocks of a stream would click where they join."""
    if from_rate == to_rate:
        return samples
    # The resampler returns nothing for a piece shorter than its filter, and may round down.
    padded = np.pad(samples, (0, round(_RESAMPLER_PADDING_S * from_rate)))
    resampler = av.AudioResampler(rate=to_rate)
    frames = resampler.resample(to_frame(padded, from_rate)) + resampler.resample(None)
    return from_frames(frames)[: round(len(samples) * to_rate / from_rate)]


def to_frame(samples: NDArray[Any], rate: int) -> av.AudioFrame:
    format = "s16" if samples.dtype == np.int16 else "flt"
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], format, "mono")
    frame.sample_rate = rate
    return frame


def from_frames(frames: Iterable[av.AudioFrame]) -> Samples:
    blocks = [frame.to_ndarray()[0] for frame in frames]
    return np.concatenate([np.empty(0, np.float32), *blocks], dtype=np.float32)


def quantised(samples: Samples) -> NDArray[np.int16]:
    bounded = np.clip(np.nan_to_num(samples), -1, 1 - 1 / _FULL_SCALE)
    levels: NDArray[np.int16] = np.rint(bounded * _FULL_SCALE).astype(np.int16)
    return levels
