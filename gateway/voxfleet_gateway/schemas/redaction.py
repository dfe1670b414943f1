"""The field `redact`, and its refusal wherever an unknown field would be ignored."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field
from rapidfuzz.distance import OSA

from voxfleet_gateway.schemas.fields import max_items
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import RedactionKind

_MAX_ITEMS, _MAX_CHARS = 16, 100
_NAME = "redact"


def _split_kinds(value: Any) -> Any:
    """`Card, phone` means what `card` and `phone` do."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or len(items) > _MAX_ITEMS:
        return items
    if not all(isinstance(it, str) and len(it) <= _MAX_CHARS for it in items):
        return items
    return [kind for it in items for kind in re.findall(r"[^\s,]+", it.lower()) or [it]]


Redactions = Annotated[
    list[RedactionKind],
    max_items(_MAX_ITEMS),
    BeforeValidator(_split_kinds),
    Field(description="What to mask in the text."),
]


def refuse_redaction(names: Iterable[str]) -> None:
    """`names` are about to be ignored, so none may be `redact` or a misspelling of it."""
    for name in names:
        bare = name[:_MAX_CHARS].partition("[")[0].strip().lower()
        if _NAME in bare or OSA.distance(bare, _NAME) == 1:
            raise InvalidRequestError(
                f"{name[:_MAX_CHARS]!a} would have no effect here. To mask text, send "
                "redact[] in the form of /v1/audio/transcriptions or /v1/audio/translations.",
                param=_NAME,
                code="unsupported_parameter",
            )
