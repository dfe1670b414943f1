"""Opens an upload with PyAV, which bundles FFmpeg, and decodes an audio track.

The format is probed from the content, and the upload cannot make FFmpeg open a file or a URL.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from voxfleet_gateway.audio.headers import SharedFile, declared_size, invalid_audio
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
_RAW_FORMATS = {"aac", "ac3", "eac3", "loas", "mp3"}
"""FFmpeg makes up their timestamps, and gets them wrong once the sample rate changes."""
_COMMENTARY = Disposition.comment | Disposition.visual_impaired | Disposition.descriptions


@dataclass(frozen=True)
class TrackInfo:
    index: int
    """Among the file's audio tracks."""
    language: str
    """As the file tags it, or empty."""
    is_commentary: bool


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
    """An audio track, by default the main one, on the file's own timeline. It can be read once.

    `parts` are concatenated files, which play in turn. With `salvage`, a read error is recorded in
    `damage` and not raised.
    """

    def __init__(
        self, parts: Sequence[SharedFile], filename: str, salvage: bool, index: int | None = None
    ) -> None:
        self._parts, self._filename, self._salvage, self._index = parts, filename, salvage, index
        self.channels = 1
        """The most in any part that has been read."""
        self._open(parts[0])
        streams = sorted(
            enumerate(self._container.streams.audio), key=lambda it: it[1] is not self._stream
        )
        self.tracks = [_describe_track(*each) for each in streams]
        """This track, and then the file's others."""
        length = self._container.duration if len(parts) == 1 else None
        self.stated_seconds = length / av.time_base if length else None
        self.seconds = 0.0
        """How much has been read."""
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
        for _ in self._each_part():
            is_raw, rates = self._container.format.name in _RAW_FORMATS, set()
            for frame in self._decode():
                rates.add(frame.sample_rate)
                before, start = self.seconds, None if is_raw and len(rates) > 1 else frame.time
                if gap := self._advance(start, frame.samples / frame.sample_rate):
                    if before and gap >= _MIN_REPORTED_LOSS_S:
                        self._damaged_at[int(before)] = None
                    yield from _silence_like(frame, gap)
                yield frame
            if not self._truncation and self._is_truncated():
                self._truncation = f"The file is cut short: it ends after {self.seconds:.0f} s."
            elif self._has_unread_tail():
                self._truncation = (
                    f"The file's header ends it at {self.seconds:.0f} s, but more follows."
                )

    def measure(self, stop_after_s: float) -> float:
        """Sum the packets' durations, which is far quicker than decoding and needs no header."""
        for _ in self._each_part():
            for packet in self._packets():
                if packet.size and packet.time_base:
                    tick = packet.time_base.numerator / packet.time_base.denominator
                    start = None if packet.pts is None else packet.pts * tick
                    self._advance(start, min((packet.duration or 0) * tick, _MAX_PACKET_S))
                if self.seconds > stop_after_s:
                    return self.seconds
        return self.seconds

    def handle_error(self, error: av.FFmpegError) -> None:
        if not self._salvage:
            raise invalid_audio(self._describe_error(error)) from None
        self._damaged_at[int(self.seconds)] = None

    def _open(self, part: SharedFile) -> None:
        container = _open_container(part, self._filename)
        streams = container.streams
        if self._index is not None and self._index < len(streams.audio):
            stream: object = streams.audio[self._index]
        else:
            stream = streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise invalid_audio("The file has no audio track that can be decoded.")
        self._file, self._container, self._stream = part, container, stream
        self.channels = max(self.channels, stream.channels if stream.codec_context else 1)
        self._read_bytes = 0
        self._clock = (container.start_time or 0) / av.time_base
        broadcast = av.format.Flags.ts_discont in av.format.Flags(container.format.flags)
        self._max_gap_s = _MAX_BROADCAST_GAP_S if broadcast else _MAX_GAP_S

    def _each_part(self) -> Iterator[None]:
        """Yield while each part is open."""
        with self._container:
            yield
        for part in self._parts[1:]:
            if self._truncation:  # It was not the end after all.
                self._damaged_at[int(self.seconds)], self._truncation = None, ""
            try:
                self._open(part)
            except InvalidRequestError:
                if not self._salvage:
                    raise
                self._damaged_at[int(self.seconds)] = None
                continue
            with self._container:
                yield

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
            if packet.pos:
                self._read_bytes = packet.pos + packet.size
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
        size = declared_size(self._file)
        if kind == "wav":  # FFmpeg reports the duration of a truncated WAV as if it were whole.
            return (size or 0) > self._file.size + _SLACK_BYTES
        # An MP3 that declares its encoder delay declares its duration too.
        if kind not in _EXACT_DURATION_FORMATS and not (kind == "mp3" and stream.start_time):
            return False
        is_alone = len(self._container.streams) == 1
        if kind == "matroska":  # It has one duration, which is that of its longest track.
            is_known = is_alone or (size or 0) > self._file.size
            declared = (self._container.duration or 0) / av.time_base if is_known else 0
        elif size and size <= self._file.size:  # FFmpeg estimates, if more follows an MP3's end.
            return False
        elif stream.duration and stream.time_base:
            declared = float(stream.duration * stream.time_base)
        else:  # Another track may be the longer.
            declared = (self._container.duration or 0) / av.time_base if is_alone else 0
        return declared - self._clock > _MIN_REPORTED_LOSS_S

    def _has_unread_tail(self) -> bool:
        """Whether more than padding follows the end that the header declares, as after a crash."""
        if self._container.format.name in _RAW_FORMATS or not (size := declared_size(self._file)):
            return False
        end = max(size, self._read_bytes)
        if re.match(rb"\0?[A-Za-z][\w ]{3}", self._file.read(end, 5)):  # A chunk of metadata.
            return False
        return bool(self._file.read(end + _SLACK_BYTES, _SLACK_BYTES).strip(b"\0\xff"))


def _describe_track(index: int, stream: av.AudioStream) -> TrackInfo:
    tag = stream.language or ""
    language = tag.lower() if len(tag) == 3 and tag.isalpha() and tag != "und" else ""
    return TrackInfo(index, language, bool(stream.disposition & _COMMENTARY))


def _silence_like(frame: av.AudioFrame, seconds: float) -> Iterator[av.AudioFrame]:
    zero = b"\x80" if frame.format.name.startswith("u8") else b"\0"
    for remaining in range(round(seconds * frame.sample_rate), 0, -frame.sample_rate):
        silence = av.AudioFrame(frame.format, frame.layout, min(remaining, frame.sample_rate))
        silence.sample_rate = frame.sample_rate
        for plane in silence.planes:
            plane.update(zero * plane.buffer_size)
        yield silence
