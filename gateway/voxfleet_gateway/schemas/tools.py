"""Checks on the functions that a model is offered."""

from collections.abc import Sequence
from typing import Any

from voxfleet_shared.chat import Tools
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.validation import unknown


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
