"""A file's main audio track, as frames on the file's own clock, and what is wrong with it."""

from collections.abc import Iterator
from typing import Any

import av

from voxfleet_gateway.audio.container import SharedFile, invalid_audio, open_container

_SHORTEST_GAP_S = 0.1
_LONGEST_GAP_S = 3600
_LONGEST_BROADCAST_GAP_S = 10
"""Broadcast streams restart their clocks, so a longer jump in one is not a gap."""
_LONGEST_PACKET_S = 10
_NOTICEABLE_S = 1.0
_MOST_READ_ERRORS = 100
_MOST_PLACES_NAMED = 5
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
"""These will not decode, but are usual between files that were joined."""
_EXACT_LENGTHS = {"flac", "matroska", "mov"}
"""FFmpeg guesses the length of most other formats from their size."""


class Track:
    """It can be read once. With `salvage`, a read error is damage and not a failure."""

    def __init__(self, file: SharedFile, filename: str, salvage: bool) -> None:
        self._file, self._salvage = file, salvage
        self._container = open_container(file, filename)
        stream = self._container.streams.best("audio")
        if not isinstance(stream, av.AudioStream):
            raise invalid_audio("The file has no audio track that can be decoded.")
        self._stream = stream
        self.channels = stream.channels if stream.codec_context else 1
        length = self._container.duration
        self.stated_seconds = length / av.time_base if length else None
        self.seconds = 0.0
        """How far it has been read."""
        self._clock = (self._container.start_time or 0) / av.time_base
        broadcast = av.format.Flags.ts_discont in av.format.Flags(self._container.format.flags)
        self._longest_gap = _LONGEST_BROADCAST_GAP_S if broadcast else _LONGEST_GAP_S
        self._damaged_at: dict[int, None] = {}
        self._early_end = ""

    @property
    def damage(self) -> list[str]:
        places = [f"{at} s" for at in self._damaged_at]
        if len(places) > _MOST_PLACES_NAMED:
            places[_MOST_PLACES_NAMED:] = [f"and {len(places) - _MOST_PLACES_NAMED} more places"]
        midway = f"Audio is damaged or missing at {', '.join(places)}; the rest was read."
        return [midway] * bool(places) + [self._early_end] * bool(self._early_end)

    def frames(self) -> Iterator[av.AudioFrame]:
        """Dropped packets and a late-starting track become silence, so later times stay true."""
        with self._container:
            for frame in self._decoded():
                before = self.seconds
                if gap := self._advance(frame.time, frame.samples / frame.sample_rate):
                    if before and gap >= _NOTICEABLE_S:
                        self._damaged_at[int(before)] = None
                    yield from _silence_like(frame, gap)
                yield frame
            if not self._early_end and self._is_cut_short():
                self._early_end = f"The file is cut short: it ends after {self.seconds:.0f} s."

    def measure(self, enough_s: float) -> float:
        """Its length by its packets, which is far quicker than decoding and needs no header."""
        with self._container:
            for packet in self._packets():
                if packet.size and packet.time_base:
                    tick = packet.time_base.numerator / packet.time_base.denominator
                    start = None if packet.pts is None else packet.pts * tick
                    self._advance(start, min((packet.duration or 0) * tick, _LONGEST_PACKET_S))
                if self.seconds > enough_s:
                    break
        return self.seconds

    def stumble(self, error: av.FFmpegError) -> None:
        if not self._salvage:
            raise invalid_audio(self._unreadable(error)) from None
        self._damaged_at[int(self.seconds)] = None

    def _advance(self, start: float | None, seconds: float) -> float:
        """Move the clock past a piece. Returns how much silence belongs before it."""
        jump = 0 if start is None else start - self._clock
        self._clock += seconds + (jump if abs(jump) > _SHORTEST_GAP_S else 0)
        gap = jump if _SHORTEST_GAP_S < jump <= self._longest_gap else 0
        self.seconds += gap + seconds
        return gap

    def _decoded(self) -> Iterator[av.AudioFrame]:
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
        for errors in range(1, _MOST_READ_ERRORS + 1):
            try:
                yield from self._container.demux(self._stream)
                return
            except av.FFmpegError as error:
                hopeless = isinstance(error, av.error.PatchWelcomeError)
                if self._salvage and (hopeless or errors == _MOST_READ_ERRORS):
                    self._early_end = self._unreadable(error)
                    return
                self.stumble(error)

    def _unreadable(self, error: av.FFmpegError) -> str:
        changed = isinstance(error, av.error.PatchWelcomeError)
        cause = "its format changes in a way that is not supported" if changed else error.strerror
        return f"The file cannot be read after {self.seconds:.0f} s: {cause}."

    def _is_cut_short(self) -> bool:
        kind, stream = self._container.format.name.partition(",")[0], self._stream
        if kind == "wav":
            return self._file.lacks_part_of_riff()
        # An MP3 that states its encoder's delay states its length too.
        if kind not in _EXACT_LENGTHS and not (kind == "mp3" and stream.start_time):
            return False
        if stream.duration and stream.time_base:
            promised = float(stream.duration * stream.time_base)
        else:  # Another track may be the longer.
            promised = (self.stated_seconds or 0) if len(self._container.streams) == 1 else 0
        return promised - self._clock > _NOTICEABLE_S


def _silence_like(frame: av.AudioFrame, seconds: float) -> Iterator[av.AudioFrame]:
    zero = b"\x80" if frame.format.name.startswith("u8") else b"\0"
    for remaining in range(round(seconds * frame.sample_rate), 0, -frame.sample_rate):
        silence = av.AudioFrame(frame.format, frame.layout, min(remaining, frame.sample_rate))
        silence.sample_rate = frame.sample_rate
        for plane in silence.planes:
            plane.update(zero * plane.buffer_size)
        yield silence
