"""Reads request bodies within their limits: JSON, and uploads as multipart or as base64."""

import contextlib
import io
import re
from collections.abc import AsyncGenerator, Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import webencodings
from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.fields import InputAudio, as_invalid_request
from voxfleet_gateway.schemas.json_parsing import Json, JsonBody
from voxfleet_gateway.storage.files import writing_to
from voxfleet_shared.config import MB
from voxfleet_shared.errors import InvalidRequestError, TooLargeError, VoxfleetError

T = TypeVar("T")
_Item = tuple[str, str | UploadFile]

_FIELD = re.compile(r"(?P<name>[^\[]+)(?:\[(?P<key>[^\]]*)\])?")
_UTF16_MARKS = ("\xff\xfe", "\xfe\xff")
"""As Starlette gives them: it reads a field that is not UTF-8 as Latin-1."""
_METADATA = "metadata"
"""The one object whose keys the caller chooses, so `metadata[2027]` is not an item of a list."""
_MAX_URLENCODED_MB = 4
_MAX_FILES = 20
"""Each keeps its first megabyte in memory. Only one is valid, but a few get a clearer error."""
_MAX_FIELDS = 2000
_MAX_FIELD_MB = 16
"""A known speaker's reference of 30 s fits, even as a WAV in 32-bit stereo."""


@dataclass(frozen=True)
class Upload:
    file: BinaryIO
    filename: str
    fields: dict[str, Any]
    field: str = "file"
    """The form field that held the file."""


class TextFile(NamedTuple):
    """A text field that may also be sent as a file."""

    field: str
    max_chars: int


async def read_upload(
    request: Request,
    resources: contextlib.AsyncExitStack,
    field: str = "file",
    needed: str = "the audio, as a multipart file with a filename",
    or_file: str | None = None,
    or_id: str | tuple[str, ...] = (),
    text_file: TextFile | None = None,
) -> Upload:
    """Read the file in `field`, or else the file in `or_file`. It closes with `resources`.

    If a text field of `or_id` is sent in place of a file, the upload's file is empty.
    """
    or_id = (or_id,) if isinstance(or_id, str) else or_id
    kind = request.headers.get("content-type", "").lower()
    if kind.startswith("application/json") and field == "file":  # Open WebUI can send this.
        return await read_json(request, lambda it: _upload_from_json(it, or_id), "input_audio")
    settings = request.state.backend.settings
    if or_id and kind.startswith("application/x-www-form-urlencoded"):
        form = await _read_urlencoded(request)  # What HTTP clients send when there is no file.
    else:
        form = await _read_multipart(request, settings.max_fields_mb)
    resources.push_async_callback(form.close)
    items = form.multi_items()
    if text_file:
        items = await _with_text_decoded(items, text_file)
    given = {name.partition("[")[0] for name, it in items if not isinstance(it, str) or it.strip()}
    if other := _stand_in(field, (or_file,) if or_file else or_id, given):
        if or_id:
            return Upload(io.BytesIO(), "", nest_fields(items))
        field, needed = other, "a multipart file with a filename"
    files = form.getlist(field)
    if len(files) > 1:
        raise InvalidRequestError("Send one file per request.", param=field)
    if not files or not isinstance(files[0], UploadFile):
        raise _missing(field, needed)
    if (files[0].size or 0) > settings.max_upload_mb * MB:
        raise too_large("max_upload_mb", settings.max_upload_mb)
    others = ((name, value) for name, value in items if name != field)
    return Upload(files[0].file, files[0].filename or "", nest_fields(others), field)


async def _with_text_decoded(items: list[_Item], text_file: TextFile) -> list[_Item]:
    """The text is UTF-8, or UTF-16 with a byte order mark."""
    name, max_chars = text_file
    parts = [part for each, part in items if each == name]
    if len(parts) > 1:
        raise InvalidRequestError(f"Send one {name} per request.", param=name)
    if not parts or (isinstance(parts[0], str) and not parts[0].startswith(_UTF16_MARKS)):
        return items
    if isinstance(part := parts[0], str):
        data = part.encode("latin-1", "replace")
    elif len(data := await part.read(4 * max_chars + 4)) < (part.size or 0):
        message = f"The file in '{name}' is too large: it may have {max_chars:,} characters."
        raise TooLargeError(message, param=name)
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeError:
        message = f"The file in '{name}' is not plain text in UTF-8 or UTF-16: save it as that."
        raise InvalidRequestError(message, param=name) from None
    if not text.strip():
        raise InvalidRequestError(f"The file in '{name}' is empty.", param=name)
    return [(each, text if each == name else value) for each, value in items]


async def read_small_form(request: Request, max_mb: int, raw_field: str) -> dict[str, str]:
    """A multipart form's parts as text, files included. Any other body is `raw_field` itself."""
    body = await _read_body(request, max_mb, "for this route")
    if not is_multipart(request.headers):
        return {raw_field: body.decode(errors="replace")}

    async def stream() -> AsyncGenerator[bytes]:
        yield body

    parser = MultiPartParser(request.headers, stream(), max_files=_MAX_FILES, max_fields=_MAX_FILES)
    parser.max_part_size = parser.spool_max_size = len(body)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InvalidRequestError(error.message) from None
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(form.close)
        return {
            name: part if isinstance(part, str) else (await part.read()).decode(errors="replace")
            for name, part in form.items()
        }


async def _read_body(request: Request, max_mb: int, hint: str) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_mb * MB:
            raise too_large(hint, max_mb)
    return bytes(body)


async def _read_urlencoded(request: Request) -> FormData:
    body = await _read_body(request, _MAX_URLENCODED_MB, "a multipart form may be larger")
    if body.count(b"&") >= _MAX_FIELDS:
        raise InvalidRequestError(f"A form may have up to {_MAX_FIELDS:,} fields.")
    return FormData([*await offload(len(body), lambda: parse_qsl(body.decode(errors="replace")))])


def _stand_in(field: str, others: Iterable[str], given: Container[str]) -> str | None:
    """Return which of `others` was given in place of `field`, if any."""
    sent = [name for name in (field, *others) if name in given]
    if len(sent) > 1:
        raise InvalidRequestError(f"Send {sent[0]} or {sent[1]}, not both.", param=sent[1])
    return next((name for name in sent if name != field), None)


def _missing(name: str, what: str) -> InvalidRequestError:
    message = f"missing required field '{name}': {what}"
    return InvalidRequestError(message, param=name, code="missing_required_parameter")


def nest_fields(items: Iterable[_Item]) -> dict[str, Any]:
    """`a[]`, `a[0]` and a repeated `a` make a list, and `a[b]` an object. Empty means absent."""
    lists: dict[str, list[Any]] = {}
    objects: dict[str, dict[str, Any]] = {}
    for full_name, value in items:
        if isinstance(value, UploadFile):
            raise InvalidRequestError(f"'{full_name}' should be text, not a file.", param=full_name)
        parts = _FIELD.fullmatch(full_name)
        name, key = parts.groups() if parts else (full_name, None)
        if not value.strip():
            continue
        if full_name.partition("[")[0] == _METADATA:
            known = objects.get(_METADATA, {})
            if not parts or key == "" or key in known or _METADATA in lists or (known and not key):
                message = "Send metadata as JSON text, or else as one metadata[KEY] for each value."
                raise InvalidRequestError(message, param=_METADATA)
        if key and (name == _METADATA or not key.isdigit()):
            objects.setdefault(name, {})[key] = value
        else:
            lists.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in lists.items()} | objects


def _upload_from_json(fields: dict[str, Any], or_id: Iterable[str]) -> Upload:
    sent = {name for name, value in fields.items() if value not in (None, "")}
    given = fields.pop("input_audio", None)
    others = {name: value for name, value in fields.items() if value != ""}
    if _stand_in("input_audio", or_id, sent):
        return Upload(io.BytesIO(), "", others)
    if not isinstance(given, dict) or not isinstance(given.get("data"), str | bytes):
        raise _missing("input_audio", "an object with base64 'data'; or send a multipart 'file'")
    with as_invalid_request(InputAudio):
        audio = InputAudio.model_validate(given, context="input_audio")
    return Upload(io.BytesIO(audio.data), audio.filename, others)


async def _read_multipart(request: Request, max_fields_mb: int) -> FormData:
    """Any other kind of body has no file, and gives an empty form."""
    if not is_multipart(request.headers):
        return FormData()
    try:
        with writing_to("the folder for temporary files"):
            async with contextlib.aclosing(request.stream()) as stream:
                return await _LimitedParser(request.headers, stream, max_fields_mb).parse()
    except MultiPartException as error:
        raise InvalidRequestError(error.message) from None


class _LimitedParser(MultiPartParser):
    """Starlette limits each text field but not their total, and its error names no field."""

    def __init__(self, headers: Headers, stream: AsyncGenerator[bytes], total_mb: int) -> None:
        super().__init__(headers, stream, max_files=_MAX_FILES, max_fields=_MAX_FIELDS)
        self.max_part_size = _MAX_FIELD_MB * MB
        self._total_mb = total_mb
        self._total_bytes = self._field_bytes = 0
        self._header_name = self._header_value = b""
        self._disposition: dict[bytes, bytes] = {}

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        super().on_header_field(data, start, end)
        self._header_name += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        super().on_header_value(data, start, end)
        self._header_value += data[start:end]

    def on_header_end(self) -> None:
        super().on_header_end()
        if self._header_name.lower() == b"content-disposition":
            self._disposition, self._field_bytes = parse_options_header(self._header_value)[1], 0
        self._header_name = self._header_value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if b"filename" not in self._disposition:
            self._total_bytes += end - start
            self._field_bytes += end - start
            if self._total_bytes > self._total_mb * MB:
                raise self._field_too_large(
                    "together, the fields besides the file may hold "
                    f"{self._total_mb} MB (max_fields_mb)"
                )
            if self._field_bytes > self.max_part_size:
                raise self._field_too_large(f"one may hold {_MAX_FIELD_MB} MB")
        super().on_part_data(data, start, end)

    def _field_too_large(self, limit: str) -> TooLargeError:
        name = self._disposition[b"name"].decode(errors="replace")[:80]
        earlier = sum(each == name for each, _ in self.items)
        which = f"'{name}' number {earlier + 1}" if earlier else f"'{name}'"
        message = f"The field {which} is too large: {limit}."
        return TooLargeError(message, param=name.partition("[")[0])


@contextlib.contextmanager
def naming_the_file(field: str) -> Iterator[None]:
    """The pipelines blame `file` for bad audio, whichever field it came by."""
    try:
        yield
    except VoxfleetError as error:
        if error.param == "file":
            error.param = field
        raise


def too_large(setting: str, megabytes: int) -> TooLargeError:
    return TooLargeError(f"The request is too large: the limit is {megabytes} MB ({setting}).")


def is_multipart(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


async def read_json(
    request: Request, parse: Callable[[Json], T], audio_field: str = "", optional: bool = False
) -> T:
    """`parse` validates the fields. Within `audio_field`, the `data` of audio may be bytes."""
    if is_multipart(request.headers):
        raise InvalidRequestError("This route takes JSON, not a multipart form.")
    body = JsonBody(audio_field)
    async for chunk in request.stream():
        body.feed(chunk)
    if optional and not body.text:
        return parse({})
    return await offload(len(body.text), lambda: parse(body.fields()))
