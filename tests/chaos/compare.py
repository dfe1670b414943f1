"""Says how an answer differs from the baseline. Any difference at all is a failure."""

from enum import StrEnum


class Result(StrEnum):
    RIGHT = "right"
    LOST = "lost"
    REPEATED = "repeated"
    SKIPPED = "skipped"
    CHANGED = "changed"


_SHOWN_BYTES = 40


def compare(expected: bytes, got: bytes) -> tuple[Result, str]:
    if got == expected:
        return Result.RIGHT, ""
    differences = (at for at, (a, b) in enumerate(zip(expected, got, strict=False)) if a != b)
    at = next(differences, min(len(expected), len(got)))
    if len(got) > len(expected) and got.endswith(expected[at:]):
        result = Result.REPEATED
    elif len(got) < len(expected) and expected.endswith(got[at:]):
        result = Result.SKIPPED
    else:
        result = Result.CHANGED
    shown = slice(at, at + _SHOWN_BYTES)
    sizes = f"{len(got)} bytes for {len(expected)}"
    return result, f"{sizes}; at {at}, {got[shown]!r} for {expected[shown]!r}"
