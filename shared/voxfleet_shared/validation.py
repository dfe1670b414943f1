"""Checks on what users write, with one sentence that names the field and the valid choices."""

import difflib
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, FailFast, ValidationError

T = TypeVar("T")

ONE_AS_LIST = BeforeValidator(lambda it: [it] if isinstance(it, str) else it)
OneOrMore = Annotated[list[T], FailFast(), ONE_AS_LIST]

_QUOTED = 80
"""So much of what a user wrote is searched, and repeated in a message."""


@dataclass(frozen=True)
class Fault:
    kind: str
    path: str
    message: str


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    name, choices = name[:_QUOTED], list(valid)
    close = difflib.get_close_matches(name, choices, n=1, cutoff=0.75)
    hint = f" (did you mean '{close[0]}'?)" if close else ""
    return f"unknown {kind} {name!r}{hint}; valid {kind}s: {', '.join(choices) or 'none'}"


def explain(error: ValidationError, model: type[BaseModel], noun: str) -> Fault:
    """Describe the first fault. `noun` is what the user knows a field as."""
    # A misspelt field is also a missing one, and the misspelling is the cause.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    names = [part[:_QUOTED] for part in fault["loc"] if isinstance(part, str) and part != "[key]"]
    path = ".".join(names)
    if fault["type"] == "extra_forbidden":
        name = names.pop()
        message = unknown(noun, name, _fields_at(model, names))
    elif fault["type"] == "missing":
        message = f"missing required {noun} '{names.pop()}'"
    elif fault["type"] == "value_error":
        message = fault["msg"].removeprefix("Value error, ")
    elif fault["type"] in ("too_long", "string_too_long"):
        unit = "characters" if isinstance(fault["input"], str) else "items"
        message = f"should have at most {fault['ctx']['max_length']:,} {unit}"
        message += f", not {len(fault['input']):,}"
    else:
        wanted = "should hold named values" if fault["type"] == "model_type" else fault["msg"]
        message = f"{wanted.removeprefix('Input ')}, not {_quoted(fault['input'])}"
    return Fault(fault["type"], path, f"{'.'.join(names)}: {message}" if names else message)


def _quoted(value: object) -> str:
    """Without first writing out all of it."""
    return (repr(value[:_QUOTED]) if isinstance(value, str) else reprlib.repr(value))[:_QUOTED]


def _fields_at(annotation: Any, path: Sequence[str]) -> list[str]:
    for name in path:
        if get_origin(annotation) is dict:
            annotation = get_args(annotation)[1]
        else:
            annotation = annotation.model_fields[name].annotation
        # A section may be one of a list, or a union with None.
        while get_origin(annotation) in (list, Annotated, Union, UnionType):
            annotation = get_args(annotation)[0]
    return list(annotation.model_fields)
