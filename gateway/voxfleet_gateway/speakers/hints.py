"""What a request says of its speakers."""

from dataclasses import dataclass

MOST_SPEAKERS = 64


@dataclass(frozen=True)
class Hints:
    least: int = 1
    most: int = MOST_SPEAKERS
    names: tuple[str, ...] = ()
    """Of the `references`, or else of the channels."""
    references: tuple[bytes, ...] = ()
    """Files in which those people speak."""
    by_channel: bool = False


NO_HINTS = Hints()
