"""The request fields that concern a job, and not its pipeline."""

import contextlib
import json
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SecretStr

from voxfleet_gateway.schemas.fields import Fields
from voxfleet_shared.errors import InvalidRequestError

MAX_URL_CHARS = 8192
_MAX_METADATA_KB = 16
_MAX_METADATA_DEPTH = 8


def _check_url(url: Any) -> Any:
    """Pydantic's own messages would quote the value, which may hold a password."""
    if not isinstance(url, str) or len(url) > MAX_URL_CHARS:
        raise ValueError(f"should be one URL, of up to {MAX_URL_CHARS:,} characters")
    return url.strip()


def _read_metadata(value: Any) -> Any:
    """A form sends it as JSON text, or as `metadata[key]` fields."""
    max_bytes = _MAX_METADATA_KB << 10
    too_large = ValueError(f"may take up to {_MAX_METADATA_KB} KB as JSON")
    if isinstance(value, str):
        if len(value) > 8 * max_bytes:  # Escapes and indentation do not count.
            raise too_large
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if not isinstance(value, dict):
        raise ValueError('should be a JSON object, such as {"ticket": "42"}')
    level: list[Any] = [value]
    for _ in range(_MAX_METADATA_DEPTH + 1):
        nested = [it for it in level if isinstance(it, dict | list)]
        if sum(map(len, nested)) > max_bytes:
            raise too_large
        level = [item for it in nested for item in (it.values() if isinstance(it, dict) else it)]
    if nested:
        raise ValueError(f"may be nested {_MAX_METADATA_DEPTH} deep")
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(text.encode())
    except ValueError:
        raise ValueError("should hold only finite numbers and valid Unicode") from None
    if size > max_bytes:
        raise too_large
    return value


_UrlText = Annotated[str, Field(max_length=MAX_URL_CHARS)]
Url = Annotated[SecretStr, BeforeValidator(_check_url, json_schema_input_type=_UrlText)]
Metadata = Annotated[dict[str, Any], BeforeValidator(_read_metadata)]


class JobFields(Fields):
    """Apart from the request's other fields, because a job stores those without these."""

    background: bool = False
    callback_url: Annotated[Url | None, Field(description="Gets a webhook at the end.")] = None
    metadata: Annotated[Metadata | None, Field(description="Returned with the job.")] = None

    @classmethod
    def take_from(cls, fields: dict[str, Any]) -> Self:
        """Parse these fields, and remove them from `fields`."""
        parsed = cls.parse({name: fields.pop(name) for name in cls.model_fields if name in fields})
        for name in ("callback_url", "metadata", "keep_audio"):
            if getattr(parsed, name, None) and not parsed.background:
                raise InvalidRequestError(f"{name} needs background=true.", param=name)
        return parsed

    def identity(self) -> dict[str, Any]:
        """What must be the same in a request that repeats an idempotency key."""
        given = ((name, it) for name, it in self if it and name != "background")
        return {n: it.get_secret_value() if isinstance(it, SecretStr) else it for n, it in given}


class RecordingJobFields(JobFields):
    url: Annotated[Url | None, Field(description="Fetched in place of the audio.")] = None
    keep_audio: Annotated[bool, Field(description="The job keeps its recording.")] = False
