"""Opens an upload with PyAV, which bundles FFmpeg, and decodes its main audio track.

The format is probed from the content, and the upload cannot make FFmpeg open a file or a URL.
"""

import os
import threading
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, BinaryIO

import av
from av.container import InputContainer

from voxfleet_shared.errors import InvalidRequestError

# Formats that refer to other files or URLs.
_PLAYLIST_FORMATS = {"concat", "dash", "hls", "imf", "mlv", "rtp", "rtsp", "sap", "sdp", "vobsub"}
# Telephone formats with no header, which only the file extension identifies.
_HEADERLESS_FORMATS = {
    ".gsm": ("gsm", {}),
    ".g722": ("g722", {}),
    ".sln": ("sln", {}),
    ".ul": ("mulaw", {"sample_rate": "8000"}),
    ".ulaw": ("mulaw", {"sample_rate": "8000"}),
    ".al": ("alaw", {"sample_rate": "8000"}),
    ".alaw": ("alaw", {"sample_rate": "8000"}),
}
_WHITELISTS = {
    "format_whitelist": ",".join(
        sorted(
            name
            for name in av.formats_available - _PLAYLIST_FORMATS
            if av.ContainerFormat(name).is_input and not av.ContainerFormat(name, "r").no_file
        )
    ),
    # Defence in depth: with no protocol allowed, not even `file`, nothing else can be opened.
    "protocol_whitelist": "none",
}
_STREAMED_WAV_BYTES = 0x7FFF_0000
"""A WAV that was written as a stream declares about the largest size that it can."""
_SLACK_BYTES = 4096
_MIN_GAP_S = 0.1
_MAX_GAP_S = 3600
_MAX_BROADCAST_GAP_S = 10
"""Broadcast streams restart their clocks, so a longer jump in one is not a gap."""
_MAX_PACKET_S = 10
_MIN_REPORTED_LOSS_S = 1.0
_MAX_READ_ERRORS = 100
_MAX_REPORTED_POSITIONS = 5
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
"""Metadata tags do not decode, but are usual between concatenated files."""
_EXACT_DURATION_FORMATS = {"flac", "matroska", "mov"}
"""FFmpeg estimates the duration of most other formats from their size."""


def invalid_audio(reason: str) -> InvalidRequestError:
    return InvalidRequestError(reason, param="file", code="invalid_audio")


class SharedFile:
    """A file that several threads may read, each at its own offset."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lock = threading.Lock()
        self.size = file.seek(0, os.SEEK_END)

    def read(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(min(offset, self.size))
            return self._file.read(count)

    def is_truncated_riff(self) -> bool:
        """FFmpeg reports the duration of a truncated WAV as if it were whole."""
        header = self.read(0, 8)
        claimed = int.from_bytes(header[4:], "little")
        return header[:4] == b"RIFF" and self.size + _SLACK_BYTES < claimed < _STREAMED_WAV_BYTES


class _Cursor:
    """Hides the file's name, which FFmpeg would otherwise trust. A bad seek is not fatal."""

    def __init__(self, file: SharedFile) -> None:
        self._file = file
        self._offset = 0
        self._has_failed = False

    def read(self, count: int) -> bytes:
        # FFmpeg retries a failed read. PyAV raises one exception, and prints any others.
        if self._has_failed:
            return b""
        try:
            data = self._file.read(self._offset, count)
        except (OSError, ValueError):  # The disk failed, or a cancelled request closed the file.
            self._has_failed = True
            raise
        self._offset += len(data)
        return data

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        offset += {os.SEEK_CUR: self._offset, os.SEEK_END: self._file.size}.get(whence, 0)
        if not 0 <= offset < 2**63:
            return -1
        self._offset = offset
        return offset


def _open_container(file: SharedFile, filename: str) -> InputContainer:
    if not file.size:
        raise invalid_audio("The file is empty.")
    by_name = _HEADERLESS_FORMATS.get(PurePosixPath(filename).suffix.lower())
    for format_name, options in [(None, {}), *([by_name] if by_name else [])]:
        try:
            container = av.open(
                _Cursor(file),
                "r",
                format=format_name,
                container_options=_WHITELISTS | options,
                metadata_errors="ignore",
            )
        except av.FFmpegError:
            continue
        # Raw audio can pass for some text format, so the extension is still tried.
        if container.streams.audio or not by_name or format_name:
            return container
        container.close()
    raise invalid_audio(
        "The file could not be decoded: it is damaged, or not audio or video. "
        "Playlists and other lists of files are not followed."
    )


class AudioTrack:
    """A file's main audio track, on the file's own timeline. It can be read once.

    With `salvage`, a read error is recorded in `damage` and not raised.
    """

    def __init__(self, file: SharedFile, filename: str, salvage: bool) -> None:
        self._file, self._salvage = file, salvage
        self._container = _open_container(file, filename)
        stream = self._container.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise invalid_audio("The file has no audio track that can be decoded.")
        self._stream = stream
        self.channels = stream.channels if stream.codec_context else 1
        length = self._container.duration
        self.stated_seconds = length / av.time_base if length else None
        self.seconds = 0.0
        """How much has been read."""
        self._clock = (self._container.start_time or 0) / av.time_base
        broadcast = av.format.Flags.ts_discont in av.format.Flags(self._container.format.flags)
        self._max_gap_s = _MAX_BROADCAST_GAP_S if broadcast else _MAX_GAP_S
        self._damaged_at: dict[int, None] = {}
        self._truncation = ""

    @property
    def damage(self) -> list[str]:
        positions = [f"{at} s" for at in self._damaged_at]
        if (more := len(positions) - _MAX_REPORTED_POSITIONS) > 0:
            positions[-more:] = [f"and {more} more places"]
        midway = f"Audio is damaged or missing at {', '.join(positions)}; the rest was read."
        return [midway] * bool(positions) + [self._truncation] * bool(self._truncation)

    def frames(self) -> Iterator[av.AudioFrame]:
        """Dropped packets and a late-starting track become silence, so later times stay true."""
        with self._container:
            for frame in self._decode():
                before = self.seconds
                if gap := self._advance(frame.time, frame.samples / frame.sample_rate):
                    if before and gap >= _MIN_REPORTED_LOSS_S:
                        self._damaged_at[int(before)] = None
                    yield from _silence_like(frame, gap)
                yield frame
            if not self._truncation and self._is_truncated():
                self._truncation = f"The file is cut short: it ends after {self.seconds:.0f} s."

    def measure(self, stop_after_s: float) -> float:
        """Sum the packets' durations, which is far quicker than decoding and needs no header."""
        with self._container:
            for packet in self._packets():
                if packet.size and packet.time_base:
                    tick = packet.time_base.numerator / packet.time_base.denominator
                    start = None if packet.pts is None else packet.pts * tick
                    self._advance(start, min((packet.duration or 0) * tick, _MAX_PACKET_S))
                if self.seconds > stop_after_s:
                    break
        return self.seconds

    def handle_error(self, error: av.FFmpegError) -> None:
        if not self._salvage:
            raise invalid_audio(self._describe_error(error)) from None
        self._damaged_at[int(self.seconds)] = None

    def _advance(self, start: float | None, seconds: float) -> float:
        """Move the clock past a frame or packet. Return the seconds of silence before it."""
        jump = 0 if start is None else start - self._clock
        self._clock += seconds + (jump if abs(jump) > _MIN_GAP_S else 0)
        gap = jump if _MIN_GAP_S < jump <= self._max_gap_s else 0
        self.seconds += gap + seconds
        return gap

    def _decode(self) -> Iterator[av.AudioFrame]:
        failures = 0
        for packet in self._packets():
            try:
                frames = [frame for frame in packet.decode() if frame.samples]
            except av.FFmpegError:  # It leaves a gap, which is filled like any other.
                failures += not bytes(packet).startswith(_TAGS)
                continue
            if frames:
                if failures and self.seconds:
                    self._damaged_at[int(self.seconds)] = None
                failures = 0
            yield from frames
        if failures > 1:  # A last packet is often incomplete.
            self._damaged_at[int(self.seconds)] = None

    def _packets(self) -> Iterator["av.Packet[Any]"]:
        for errors in range(1, _MAX_READ_ERRORS + 1):
            try:
                yield from self._container.demux(self._stream)
                return
            except av.FFmpegError as error:
                is_fatal = isinstance(error, av.error.PatchWelcomeError)
                if self._salvage and (is_fatal or errors == _MAX_READ_ERRORS):
                    self._truncation = self._describe_error(error)
                    return
                self.handle_error(error)

    def _describe_error(self, error: av.FFmpegError) -> str:
        changed = isinstance(error, av.error.PatchWelcomeError)
        cause = "its format changes in a way that is not supported" if changed else error.strerror
        return f"The file cannot be read after {self.seconds:.0f} s: {cause}."

    def _is_truncated(self) -> bool:
        kind, stream = self._container.format.name.partition(",")[0], self._stream
        if kind == "wav":
            return self._file.is_truncated_riff()
        # An MP3 that declares its encoder delay declares its duration too.
        if kind not in _EXACT_DURATION_FORMATS and not (kind == "mp3" and stream.start_time):
            return False
        if stream.duration and stream.time_base:
            declared = float(stream.duration * stream.time_base)
        else:  # Another track may be the longer.
            declared = (self.stated_seconds or 0) if len(self._container.streams) == 1 else 0
        return declared - self._clock > _MIN_REPORTED_LOSS_S


def _silence_like(frame: av.AudioFrame, seconds: float) -> Iterator[av.AudioFrame]:
    zero = b"\x80" if frame.format.name.startswith("u8") else b"\0"
    for remaining in range(round(seconds * frame.sample_rate), 0, -frame.sample_rate):
        silence = av.AudioFrame(frame.format, frame.layout, min(remaining, frame.sample_rate))
        silence.sample_rate = frame.sample_rate
        for plane in silence.planes:
            plane.update(zero * plane.buffer_size)
        yield silence
