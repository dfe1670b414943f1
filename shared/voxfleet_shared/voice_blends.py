"""Blends of voices, written as in `af_bella(2)+af_sky(1)`."""

import re

from voxfleet_shared.errors import InvalidRequestError

MAX_VOICES = 8
MAX_CHARACTERS = 400

_PART = re.compile(r"(?P<voice>[^()]+)(?:\( *(?P<weight>\d{1,6}(?:\.\d*)?|\.\d+) *\) *)?", re.ASCII)


def is_blend(name: str) -> bool:
    """Whether the name is meant as a blend. It may still be a malformed one."""
    return any(mark in name for mark in "+()")


def parse_blend(name: str) -> dict[str, float]:
    """Each voice's weight. They sum to 1, and a plain name is a blend of one voice."""
    if len(name) > MAX_CHARACTERS:
        raise _invalid(f"may have at most {MAX_CHARACTERS} characters")
    if len(parts := name.split("+")) > MAX_VOICES:
        raise _invalid(f"may have at most {MAX_VOICES} voices")
    weights: dict[str, float] = {}
    for part in parts:
        if not (match := _PART.fullmatch(part)) or not (voice := match["voice"].strip()):
            raise _invalid(f"is written like af_bella(2)+af_sky(1), not {name!r}")
        weights[voice] = weights.get(voice, 0) + float(match["weight"] or 1)
    if not (total := sum(weights.values())):
        raise _invalid("needs a weight above 0")
    return {voice: weight / total for voice, weight in weights.items() if weight}


def _invalid(reason: str) -> InvalidRequestError:
    return InvalidRequestError(f"A blend of voices {reason}.", param="voice")
