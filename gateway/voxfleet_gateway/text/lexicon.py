"""A user's own readings of words and phrases."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import regex

from voxfleet_gateway.text.draft import WORD_CHARACTER, Draft

_INSIDE_WORD = regex.compile(rf"(?V1)(?<={WORD_CHARACTER}){WORD_CHARACTER}|\p{{M}}")


@dataclass
class _Node:
    """Of a trie that ignores case. Spellings that differ only by case end at the same node."""

    children: dict[str, "_Node"] = field(default_factory=dict)
    readings: dict[str, str] = field(default_factory=dict)

    def reading(self, written: str) -> str | None:
        spelling = " ".join(written.split())
        return self.readings.get(spelling, self.readings.get(spelling.lower()))


class Lexicon:
    """Settles whole words, the longest first. Holds back only what may yet become an entry."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._root = _Node()
        for written, reading in entries.items():
            node, spelling = self._root, " ".join(written.split())
            for character in spelling:
                node = node.children.setdefault(_folded(character), _Node())
            node.readings[spelling] = reading
        # Begins with the last character released, which says whether a word starts after it.
        self._held = " "

    def feed(self, text: str, closing: bool) -> Draft:
        if not self._root.children:
            return Draft.of(text)
        text = self._held + text
        draft, at = Draft.of(text), 1
        while at < len(text):
            entry, may_grow = self._longest_entry(text, at)
            if may_grow and not closing:
                break
            end, reading = entry or (at + 1, None)
            if reading is not None:
                draft.settle(at, end, reading)
            at = end
        self._held = " " if closing else text[at - 1 :]
        return draft[1:at]

    def _longest_entry(self, text: str, start: int) -> tuple[tuple[int, str] | None, bool]:
        """Its end and its reading, and whether more text could change the answer."""
        node, longest = self._root, None
        for at in range(start, len(text)):
            child = node.children.get(_folded(text[at]))
            if not child or (at == start and _INSIDE_WORD.match(text, at)):
                return longest, False
            node = child
            reading = node.reading(text[start : at + 1]) if node.readings else None
            if reading is not None and not _INSIDE_WORD.match(text, at + 1):
                longest = at + 1, reading
        return longest, True


def _folded(character: str) -> str:
    return " " if character.isspace() else character.casefold()
