"""Decides which chunks of audio go through an encoder together."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class GroupLimits:
    frames: int
    """In a whole group, padding included. This bounds the memory that activations take."""
    padding: int
    """Frames added to one chunk. Past this, they cost more than another pass would."""


def group(lengths: Sequence[int], limits: GroupLimits) -> list[list[int]]:
    """Gather the indices of similar lengths. One that is over the limit goes alone."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda each: -lengths[each]):
        if groups and _has_room(len(groups[-1]), lengths[groups[-1][0]], lengths[index], limits):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def _has_room(members: int, longest: int, length: int, limits: GroupLimits) -> bool:
    return (members + 1) * longest <= limits.frames and longest - length <= limits.padding
