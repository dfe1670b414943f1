"""Parses a multipart body. Its text is held in memory, so that has a limit of its own."""

import contextlib
from collections.abc import AsyncGenerator

from fastapi import Request
from starlette.datastructures import FormData, Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from voxfleet_gateway.routes.limits import MB, is_multipart
from voxfleet_shared.errors import InvalidRequestError, TooLargeError

_MOST_FILES = 20
"""Each has its first megabyte in memory. One is wanted, but a few more get a better refusal."""
MOST_FIELDS = 2000
_LARGEST_FIELD_MB = 16
"""A known speaker's reference of 30 s fits, even as a WAV in 32-bit stereo."""


async def read_form(request: Request, max_fields_mb: int) -> FormData:
    """Any other kind of body has no file, and gives an empty form."""
    if not is_multipart(request.headers):
        return FormData()
    try:
        async with contextlib.aclosing(request.stream()) as stream:
            return await _Parser(request.headers, stream, max_fields_mb).parse()
    except MultiPartException as error:
        raise InvalidRequestError(error.message) from None


class _Parser(MultiPartParser):
    """Starlette's limits each field, but not their sum."""

    def __init__(self, headers: Headers, stream: AsyncGenerator[bytes], megabytes: int) -> None:
        super().__init__(
            headers,
            stream,
            max_files=_MOST_FILES,
            max_fields=MOST_FIELDS,
            max_part_size=_LARGEST_FIELD_MB * MB,
        )
        self._megabytes = megabytes
        self._text_bytes = 0

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._current_part.file is None:
            self._text_bytes += end - start
            if self._text_bytes > self._megabytes * MB:
                raise self._refusal(
                    "together, the fields besides the file may hold "
                    f"{self._megabytes} MB (max_fields_mb)"
                )
            if len(self._current_part.data) + end - start > self.max_part_size:
                raise self._refusal(f"one may hold {_LARGEST_FIELD_MB} MB")
        super().on_part_data(data, start, end)

    def _refusal(self, limit: str) -> TooLargeError:
        name = self._current_part.field_name[:80]
        earlier = sum(each == name for each, _ in self.items)
        which = f"'{name}' number {earlier + 1}" if earlier else f"'{name}'"
        message = f"The field {which} is too large: {limit}."
        return TooLargeError(message, param=name.partition("[")[0])
