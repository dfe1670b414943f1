"""Opens an upload with PyAV, which bundles FFmpeg: by its content, and with no way out of it."""

import os
import threading
from pathlib import PurePosixPath
from typing import BinaryIO

import av
from av.container import InputContainer

from voxfleet_shared.errors import InvalidRequestError

# Formats whose content is the address of other content.
_REFERRING = {"concat", "dash", "hls", "imf", "mlv", "rtp", "rtsp", "sap", "sdp", "vobsub"}
# Telephone formats with no header, where the name is the only clue.
_HEADERLESS = {
    ".gsm": ("gsm", {}),
    ".g722": ("g722", {}),
    ".sln": ("sln", {}),
    ".ul": ("mulaw", {"sample_rate": "8000"}),
    ".ulaw": ("mulaw", {"sample_rate": "8000"}),
    ".al": ("alaw", {"sample_rate": "8000"}),
    ".alaw": ("alaw", {"sample_rate": "8000"}),
}
_CONFINEMENT = {
    "format_whitelist": ",".join(
        sorted(
            name
            for name in av.formats_available - _REFERRING
            if av.ContainerFormat(name).is_input and not av.ContainerFormat(name, "r").no_file
        )
    ),
    # The second lock: with no protocol allowed, not even `file`, any other opening fails.
    "protocol_whitelist": "none",
}
_OPEN_ENDED_BYTES = 0x7FFF_0000
"""A WAV that was written as a stream claims about the most that it can."""
_SLACK_BYTES = 4096


def invalid_audio(reason: str) -> InvalidRequestError:
    return InvalidRequestError(reason, param="file", code="invalid_audio")


class SharedFile:
    """A file that several threads may read, each at its own place."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lock = threading.Lock()
        self.size = file.seek(0, os.SEEK_END)

    def read(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._file.seek(min(offset, self.size))
            return self._file.read(count)

    def lacks_part_of_riff(self) -> bool:
        """FFmpeg reports the length of a WAV that was cut short as if it were whole."""
        header = self.read(0, 8)
        claimed = int.from_bytes(header[4:], "little")
        return header[:4] == b"RIFF" and self.size + _SLACK_BYTES < claimed < _OPEN_ENDED_BYTES


class _Cursor:
    """A file without its name, which FFmpeg would otherwise trust. A bad seek is not fatal."""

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


def open_container(file: SharedFile, filename: str) -> InputContainer:
    if not file.size:
        raise invalid_audio("The file is empty.")
    by_name = _HEADERLESS.get(PurePosixPath(filename).suffix.lower())
    for format_name, options in [(None, {}), *([by_name] if by_name else [])]:
        try:
            container = av.open(
                _Cursor(file),
                "r",
                format=format_name,
                container_options=_CONFINEMENT | options,
                metadata_errors="ignore",
            )
        except av.FFmpegError:
            continue
        # Raw audio can pass for some text format, so the name still gets its turn.
        if container.streams.audio or not by_name or format_name:
            return container
        container.close()
    raise invalid_audio(
        "The file could not be decoded: it is damaged, or not audio or video. "
        "Playlists and other lists of files are not followed."
    )
