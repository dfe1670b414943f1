"""Encodes speech as a stream or as a file, with the FFmpeg that PyAV bundles."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import av

from voxfleet_gateway.audio.samples import Samples, quantise, to_frame
from voxfleet_shared.formats import AudioFormat

OUTPUT_RATE = 24_000


@dataclass(frozen=True)
class _FormatSpec:
    media_type: str
    muxer: str
    codec: str
    codec_options: dict[str, str] = field(default_factory=dict)
    stream_options: dict[str, str] = field(default_factory=dict)
    stream_delay: int = 0
    file_delay: int = 0
    """Samples of encoder delay that a decoder plays, because no header tells it to skip them."""


_FORMATS = {
    AudioFormat.MP3: _FormatSpec(
        "audio/mpeg", "mp3", "libmp3lame", {"b": "64k"}, {"id3v2_version": "0"}, stream_delay=1105
    ),
    # A page for every packet: Ogg would otherwise gather a second of them.
    AudioFormat.OPUS: _FormatSpec(
        "audio/ogg", "ogg", "libopus", {"b": "48k"}, {"page_duration": "1"}
    ),
    AudioFormat.AAC: _FormatSpec(
        "audio/aac",
        "adts",
        "aac",
        {"b": "64k", "aac_coder": "fast"},
        stream_delay=1024,
        file_delay=1024,
    ),
    AudioFormat.FLAC: _FormatSpec(
        "audio/flac", "flac", "flac", {"frame_size": "1152"}, {"metadata_header_padding": "0"}
    ),
    AudioFormat.WAV: _FormatSpec("audio/wav", "wav", "pcm_s16le"),
    AudioFormat.PCM: _FormatSpec("audio/pcm", "s16le", "pcm_s16le"),
}


def media_type(format: AudioFormat) -> str:
    return _FORMATS[format].media_type


def bytes_per_second(format: AudioFormat) -> int:
    """For FLAC, an upper bound."""
    bitrate = _FORMATS[format].codec_options.get("b")
    return int(bitrate.removesuffix("k")) * 1000 // 8 if bitrate else 2 * OUTPUT_RATE


def encoder_delay_s(format: AudioFormat, is_stream: bool) -> float:
    """How much later a sound comes in the decoded audio than in the samples that were encoded."""
    spec = _FORMATS[format]
    return (spec.stream_delay if is_stream else spec.file_delay) / OUTPUT_RATE


class _StreamBuffer:
    """Has no `seek`, so a muxer marks lengths as unknown and never rewrites its header."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(data)
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


class _GuardedFile:
    """Hides a file's error from FFmpeg, which would fail again and lose the original cause."""

    def __init__(self, file: BinaryIO) -> None:
        self.failure: Exception | None = None
        self._file = file

    def write(self, data: bytes) -> int:
        return self._attempt(self._file.write, data, default=len(data))

    def seek(self, offset: int, whence: int) -> int:
        return self._attempt(self._file.seek, offset, whence, default=offset)

    def tell(self) -> int:
        return self._attempt(self._file.tell, default=0)

    def _attempt(self, action: Callable[..., int], *arguments: Any, default: int) -> int:
        if not self.failure:
            try:
                return action(*arguments)
            except (OSError, ValueError) as error:  # A cancelled request closes the file.
                self.failure = error
        return default


class FileEncoder:
    """Encodes mono at `OUTPUT_RATE`. A seekable file gets the true lengths in its header."""

    def __init__(self, format: AudioFormat, file: BinaryIO | _StreamBuffer) -> None:
        spec = _FORMATS[format]
        # `bitexact` leaves out the encoder's name, so a WAV header has its customary 44 bytes.
        options = {"fflags": "bitexact"}
        if isinstance(file, _StreamBuffer):
            options |= {"flush_packets": "1", **spec.stream_options}
        self._file = file if isinstance(file, _StreamBuffer) else _GuardedFile(file)
        self._container = av.open(self._file, "w", format=spec.muxer, container_options=options)
        stream = self._container.add_stream(
            spec.codec, OUTPUT_RATE, spec.codec_options, layout="mono"
        )
        assert isinstance(stream, av.AudioStream)
        self._stream = stream
        self._written_samples = 0
        self._container.start_encoding()

    def write(self, samples: Samples) -> None:
        if len(samples):
            frame = to_frame(quantise(samples), OUTPUT_RATE)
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
    """Encodes a stream of mono at `OUTPUT_RATE`. Only the codec's last few frames are buffered."""

    def __init__(self, format: AudioFormat) -> None:
        self._buffer = _StreamBuffer()
        self._encoder = FileEncoder(format, self._buffer)

    def feed(self, samples: Samples) -> bytes:
        self._encoder.write(samples)
        return self._buffer.take()

    def finish(self) -> bytes:
        self._encoder.close()
        return self._buffer.take()
