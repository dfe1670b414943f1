"""Reads from a file's bytes what FFmpeg does not report: where a file that was appended to it
begins, and the size that its header declares.

FFmpeg stops at the end of the first of several concatenated files, or misreads the others.
"""

import copy
import os
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Self

from voxfleet_shared.errors import InvalidRequestError

_MAX_HEADERS = 10_000
_MAX_FLAC_BLOCKS = 100
_SCAN_BYTES = 1 << 20
_HEADER_BYTES = 128
"""Every signature, and every field that is read, lies within this of a header's start."""
_MIN_PART_BYTES = 256
"""Less is a header alone, such as the one that a recorder which cannot seek writes at the end."""
_SMALL_TAG_BYTES = 4096
"""Holds text, but no picture."""
_STREAMED_WAV_BYTES = 0x7FFF_0000
"""A WAV that was written as a stream declares about the largest size that it can."""


def invalid_audio(reason: str) -> InvalidRequestError:
    return InvalidRequestError(reason, param="file", code="invalid_audio")


class SharedFile:
    """A file, or a part of one, that several threads may read, each at its own offset."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._start = 0
        self.size = file.seek(0, os.SEEK_END)

    def read(self, offset: int, count: int) -> bytes:
        offset = min(offset, self.size)
        with self._lock:
            self._file.seek(self._start + offset)
            return self._file.read(min(count, self.size - offset))

    def part(self, start: int, end: int) -> Self:
        part = copy.copy(self)
        part._start, part.size = self._start + start, end - start
        return part


@dataclass(frozen=True)
class _Signature:
    marker: bytes
    """Fixed bytes, which are far quicker to search for than the pattern."""
    pattern: bytes
    offsets: Sequence[int] = (0,)
    """Where in the header the marker may be."""

    def matches(self, data: bytes, at: int = 0) -> bool:
        return at >= 0 and bool(re.compile(self.pattern, re.DOTALL).match(data, at))

    def find(self, data: bytes) -> Iterator[int]:
        for marker in re.finditer(re.escape(self.marker), data):
            starts = (marker.start() - offset for offset in self.offsets)
            yield from [start for start in starts if self.matches(data, start)][:1]


_WAV = _Signature(b"WAVE", rb"(RIFF|RF64)....WAVE[ -~]{4}", [8])
_AIFF = _Signature(b"FORM", rb"FORM....AIF[FC]")
_FLAC = _Signature(b"fLaC", rb"fLaC[\x00\x80]\x00\x00\x22")
_OGG = _Signature(b"OggS\0\2", rb"OggS\x00\x02\x00{8}")
_MATROSKA = _Signature(b"\x1aE\xdf\xa3", rb"\x1aE\xdf\xa3.{4,40}(matroska|webm)")
# A tag that begins with PRIV times a segment of one continuous HLS stream.
_ID3 = _Signature(b"ID3", rb"ID3[\x02-\x04]\x00[\x00\x10\x40\x80][\x00-\x7f]{4}(?!PRIV)")
_APE = _Signature(b"APETAGEX", rb"APETAGEX\xd0\x07.{13}[\xa0\xe0]")
_MP4 = _Signature(b"ftyp", rb"\x00{3}[\x10-\x40]ftyp[ -~]{4}", [4])
_MP3 = [
    _Signature(name, rb"\xff[\xe2-\xfb].{2,4}\x00{7,32}" + name + rb"\x00{3}", [36, 21, 13])
    for name in (b"Xing", b"Info")
]
_ASF_GUID = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_CONTAINERS = [
    _MATROSKA,
    _MP4,
    _Signature(b"caff", rb"caff\x00\x01\x00\x00desc"),
    _Signature(_ASF_GUID, re.escape(_ASF_GUID)),
]
"""These may hold another format's header, so only their own begins a new file."""
_SIGNATURES = [
    _WAV,
    _AIFF,
    _OGG,
    _ID3,
    _APE,
    *_MP3,
    _FLAC,
    _Signature(b"#!AMR", rb"#!AMR(-WB)?\n"),
    _Signature(b".snd", rb"\.snd\x00{3}.{5}\x00{3}[\x01-\x1b]"),
    *_CONTAINERS,
]


def has_header(file: SharedFile) -> bool:
    head = file.read(0, _HEADER_BYTES)
    return any(each.matches(head) for each in _SIGNATURES)


def split_concatenated(file: SharedFile) -> list[SharedFile]:
    """The files that were joined to make this one. Usually there is only itself."""
    head = file.read(0, _HEADER_BYTES)
    first = [each for each in _SIGNATURES if each.matches(head)]
    is_raw = head.startswith((b"\xff", b"ID3"))  # MP3 or AAC.
    if not (first or is_raw) or declared_size(file) == file.size or _is_one_mp4(file):
        return [file]
    spans = _spans(file, [each for each in first if each in _CONTAINERS] or _SIGNATURES)
    return [file.part(start, end) for start, end in spans if end - start >= _MIN_PART_BYTES] or [
        file
    ]


def _spans(file: SharedFile, signatures: Sequence[_Signature]) -> Iterator[tuple[int, int]]:
    """Cut the file before each header and around each tag."""
    start, current, sync = 0, None, file.read(0, 2)
    content_end = header_end = tag_end = 0
    for at, signature in _find_headers(file, signatures):
        # A file's own kind of header inside it means that it was cut short, unless it ends exactly.
        is_nested = signature is not current or content_end == file.size
        if at < tag_end or (at < content_end and is_nested):
            continue
        if signature in (_ID3, _APE):
            tag_end = at + _tag_size(file.read(at, _HEADER_BYTES))
            # A broadcast has a small tag every few seconds. Cutting there would lose frames.
            before, sync = sync, file.read(tag_end, 2)
            if current or sync != before or tag_end - at > _SMALL_TAG_BYTES:
                yield start, at
                start, current = tag_end, None
            continue
        if at >= header_end:
            yield start, at
            start = at
            if signature is _FLAC:
                tag_end = _flac_metadata_end(file, at)
        current, content_end = signature, _content_end(file, at, signature)
        if signature is _OGG:  # Each of its streams has a first page, and these come together.
            header_end = at + _HEADER_BYTES
    # Padding, or a tag of another kind, may follow the last tag.
    if current or file.size - start > _SMALL_TAG_BYTES:
        yield start, file.size


def _content_end(file: SharedFile, start: int, signature: _Signature) -> int:
    """Up to here, a header of another kind is part of the file that begins at `start`."""
    if signature in (_WAV, _AIFF):
        return start + (declared_size(file.part(start, file.size)) or 0)
    return file.size + 1 if signature in _CONTAINERS else start


def _is_one_mp4(file: SharedFile) -> bool:
    """Whether the boxes of one MP4 fill the file. It may then hold others, such as AVIF covers."""
    at = 0
    for _ in range(_MAX_HEADERS):
        box = file.read(at, 16)
        size = int.from_bytes(box[8:] if box.startswith(b"\0\0\0\1") else box[:4])
        if not size or _MP4.matches(box) != (at == 0):
            break
        at += size
    return at == file.size


def declared_size(file: SharedFile) -> int | None:
    """The bytes in a WAV, AIFF, Matroska or MP3 file, if its header says."""
    start, head = 0, file.read(0, _HEADER_BYTES)
    if _ID3.matches(head):
        start = _tag_size(head)
        head = file.read(start, _HEADER_BYTES)
    if head.startswith((b"RIFF", b"FORM")):
        size = int.from_bytes(head[4:8], "little" if head.startswith(b"RIFF") else "big")
        return start + 8 + size if 0 < size < _STREAMED_WAV_BYTES else None
    if _MATROSKA.matches(head) and (segment := re.search(rb"\x18S\x80g([^\x00])", head)):
        width = 9 - segment[1][0].bit_length()
        end, unknown = segment.start(1) + width, (1 << 7 * width) - 1
        size = int.from_bytes(head[segment.start(1) : end]) & unknown
        return None if size == unknown else start + end + size
    if xing := re.match(
        rb"\xff.{12,35}(?:Xing|Info)\x00{3}[\x03\x07\x0b\x0f].{4}(.{4})", head, re.S
    ):
        return start + int.from_bytes(xing[1])
    return None


def _find_headers(
    file: SharedFile, signatures: Sequence[_Signature]
) -> Iterator[tuple[int, _Signature]]:
    count = 0
    for offset in range(0, file.size, _SCAN_BYTES):
        data = file.read(offset, _SCAN_BYTES + _HEADER_BYTES)
        found = {at: each for each in signatures for at in each.find(data) if at < _SCAN_BYTES}
        if (count := count + len(found)) > _MAX_HEADERS:
            raise invalid_audio(
                f"The file joins too many others: it has over {_MAX_HEADERS:,} headers."
            )
        yield from ((offset + at, found[at]) for at in sorted(found))


def _flac_metadata_end(file: SharedFile, start: int) -> int:
    at = start + len(_FLAC.marker)
    for _ in range(_MAX_FLAC_BLOCKS):
        header = int.from_bytes(file.read(at, 4))  # A flag for the last block, a type and a size.
        at += 4 + (header & 0xFF_FFFF)
        if header >> 31:
            return at
    return start


def _tag_size(header: bytes) -> int:
    if _APE.matches(header):
        return 32 + int.from_bytes(header[12:16], "little")
    # An ID3v2 tag gives its size in four bytes of seven bits.
    return 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(header[6:10])))
