"""Checks on the functions that a model is offered."""

from collections.abc import Sequence
from typing import Any

from voxfleet_shared.chat import Tools
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.validation import unknown

_MOST_DEPTH = 64


def check_depth(schema: Any) -> None:
    if _depth(schema) > _MOST_DEPTH:
        raise ValueError(f"a tool's schema may be nested {_MOST_DEPTH} deep")


def offered(
    schemas: Sequence[dict[str, Any]], choice: str, named: str | None, parallel: bool
) -> Tools:
    """`schemas` are as a chat completion writes them."""
    names = [schema["function"]["name"] for schema in schemas]
    if named and named not in names:
        raise InvalidRequestError(unknown("tool", named, names), param="tool_choice")
    if choice == "required" and not names:
        raise InvalidRequestError("tool_choice needs tools.", param="tool_choice")
    return Tools(
        schemas=() if choice == "none" else tuple(schemas),
        required=choice == "required",
        named=named,
        parallel=parallel and not named,
    )


def _depth(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, inner), default=0)
