"""Opens an upload with PyAV, which bundles FFmpeg: by its content, and with no way out of it."""

import os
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


def invalid_audio(reason: str) -> InvalidRequestError:
    return InvalidRequestError(reason, param="file", code="invalid_audio")


class _Content:
    """A file without its name, which FFmpeg would otherwise trust. A bad seek is not fatal."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.read, self.tell = file.read, file.tell

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError, ValueError):
            return -1


def open_container(file: BinaryIO, filename: str) -> InputContainer:
    if not file.seek(0, os.SEEK_END):
        raise invalid_audio("The file is empty.")
    by_name = _HEADERLESS.get(PurePosixPath(filename).suffix.lower())
    for format_name, options in [(None, {}), *([by_name] if by_name else [])]:
        file.seek(0)
        try:
            container = av.open(
                _Content(file),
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
