"""Reads JSON, and the base64 in it, in bounded memory and without stalling the event loop.

The parser holds the GIL, so a thread alone would not do. Its input is limited instead, and audio,
which is most of any large body, is decoded as it arrives and never reaches the parser.
"""

import base64
import codecs
import io
import re
import secrets
import sys
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from voxfleet_shared.config import MB
from voxfleet_shared.errors import InvalidRequestError, TooLargeError

Json = dict[str, Any]

_MAX_BYTES = 32 * MB
_MAX_VALUES = 1_000_000
_MAX_STRUCTURE = 400_000
"""Lists, objects and keys, each of which takes several times as long to parse as a number."""
_MAX_KEYS = 10_000
_MAX_DEPTH = 64

_AUDIO_START = re.compile(
    rb'"(?:input_)?audio"\s{0,64}:\s{0,64}\{[^{}]{0,256}?"data" ?: ?"(?=[^"]{1024})'
)
_AUDIO_START_BYTES = 2048
_ESCAPE_BYTES = len(r"\u002B")
_DATA_URL_BYTES = 256


def parse_json_object(
    text: bytes, noun: str = "The body", code: str | None = None, clips: Mapping[str, bytes] = {}
) -> Json:
    """A null counts as absent. A `data` value that is a key of `clips` becomes that clip."""
    try:
        _check_counts(text)
        fields = _load_object(text)
        _walk(fields, clips)
    except ValueError as error:
        raise InvalidRequestError(f"{noun} {error}", code=code) from None
    return {name: value for name, value in fields.items() if value is not None}


def decode_base64(text: str, param: str | None, noun: str = "input_audio.data") -> bytes:
    decoder = _Base64Decoder(param, noun)
    for at in range(0, len(text), MB):
        decoder.feed(text[at : at + MB].encode(errors="replace"))
    return decoder.finish()


def _check_counts(text: bytes) -> None:
    if len(text) > _MAX_STRUCTURE:
        openings = text.count(b"[") + text.count(b"{")
        if openings + text.count(b",") > _MAX_VALUES:
            raise ValueError(f"may hold {_MAX_VALUES:,} values.")
        if openings + text.count(b":") > _MAX_STRUCTURE:
            raise ValueError(f"may hold {_MAX_STRUCTURE:,} lists, objects and names.")


def _load_object(text: bytes) -> Json:
    text = text.removeprefix(codecs.BOM_UTF8)
    try:  # Many different strings take three times as long through the cache.
        fields = from_json(text, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise ValueError(f"is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("should be a JSON object.")
    return fields


def _walk(group: Json | list[Any], clips: Mapping[str, bytes], depth: int = 1) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError(f"may nest {_MAX_DEPTH} deep.")
    if isinstance(group, dict):
        if len(group) > _MAX_KEYS:
            raise ValueError(f"may hold {_MAX_KEYS:,} names in one object.")
        if clips and isinstance(data := group.get("data"), str):
            group["data"] = clips.get(data, data)
    for value in group.values() if isinstance(group, dict) else group:
        if isinstance(value, (dict, list)):
            _walk(value, clips, depth + 1)
        elif isinstance(value, (int, float)) and abs(value) > sys.float_info.max:
            # Such as 1e999, which no reply could echo as JSON.
            raise ValueError("holds a number that is too large.")


class JsonBody:
    """A body that arrives in chunks. Errors in its audio name `audio_field`, if it has one."""

    def __init__(self, audio_field: str) -> None:
        self.text = bytearray()
        """The JSON so far, with a random key in place of each clip."""
        self._audio_field = audio_field
        self._clips: dict[str, bytes] = {}
        self._decoder: _Base64Decoder | None = None
        self._pending = b""
        self._search_from = 0

    def feed(self, chunk: bytes) -> None:
        while chunk:
            chunk = (
                self._feed_audio(self._decoder, chunk) if self._decoder else self._feed_text(chunk)
            )

    def fields(self) -> Json:
        text = bytes(self.text)
        self.text.clear()
        return parse_json_object(text, clips=self._clips)

    def _feed_text(self, chunk: bytes) -> bytes:
        """Returns what follows the start of a clip."""
        start = max(self._search_from, len(self.text) - _AUDIO_START_BYTES)
        self.text += chunk
        if self._audio_field and (found := _AUDIO_START.search(self.text, start)):
            rest = bytes(self.text[found.end() :])
            del self.text[found.end() :]
            self._decoder = _Base64Decoder(self._audio_field, "input_audio.data")
            return rest
        if len(self.text) > _MAX_BYTES:
            raise TooLargeError(
                f"The body is too large: besides its audio, it may be {_MAX_BYTES // MB} MB."
            )
        return b""

    def _feed_audio(self, decoder: "_Base64Decoder", chunk: bytes) -> bytes:
        """Returns what follows the end of the clip."""
        data, quote, rest = (self._pending + chunk).partition(b'"')
        escape = -1 if quote else data.rfind(b"\\", -_ESCAPE_BYTES)  # It may span two chunks.
        data, self._pending = (data, b"") if escape < 0 else (data[:escape], data[escape:])
        try:  # Some encoders escape /, + or =.
            decoder.feed(from_json(b'"%b"' % data).encode() if b"\\" in data else data)
        except ValueError:
            raise decoder.error from None
        if quote:
            self._clips[name := secrets.token_hex(16)] = decoder.finish()
            self.text += name.encode() + quote
            self._decoder, self._search_from = None, len(self.text)
        return rest


class _Base64Decoder:
    """The text may be a data URL, wrapped, unpadded or in the URL-safe alphabet."""

    def __init__(self, param: str | None, noun: str) -> None:
        self._param, self._noun = param, noun
        self._decoded = io.BytesIO()
        self._pending = b""

    @property
    def error(self) -> InvalidRequestError:
        return InvalidRequestError(f"{self._noun} is not base64.", param=self._param)

    def feed(self, text: bytes) -> None:
        self._pending += text.translate(None, b" \t\n\r\v\f")
        if len(self._pending) > _DATA_URL_BYTES:
            data, is_padded = self._strip_padding(), self._pending.endswith(b"=")
            whole = len(data) - len(data) % 4
            self._pending = data[whole:] + b"=" * is_padded
            self._decode(data[:whole])

    def finish(self) -> bytes:
        self._decode(self._strip_padding())
        return self._decoded.getvalue()

    def _strip_padding(self) -> bytes:
        data = self._pending if self._decoded.tell() else self._pending.rpartition(b"base64,")[2]
        if b"=" in (data := data.rstrip(b"=")):
            raise self.error
        return data

    def _decode(self, data: bytes) -> None:
        try:
            padded = data + b"=" * (-len(data) % 4)
            self._decoded.write(base64.b64decode(padded, b"-_", validate=True))
        except ValueError:
            raise self.error from None
