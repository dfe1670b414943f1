"""A user's own readings of words and phrases."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import regex

from voxfleet_gateway.tts.frontend.draft import WORD_CHARACTER, AlignedText

_INSIDE_WORD = regex.compile(rf"(?V1)(?<={WORD_CHARACTER}){WORD_CHARACTER}|\p{{M}}")


class _Node:
    """Of a trie that ignores case. Spellings that differ only by case end at the same node.

    Children are made when the text first reaches them, which is far less than all of a lexicon.
    """

    def __init__(self, entries: Sequence[tuple[str, str]], depth: int = 0) -> None:
        self._entries, self._depth = entries, depth
        self.readings = {spelling: said for spelling, said in entries if len(spelling) == depth}

    @functools.cached_property
    def children(self) -> dict[str, "_Node"]:
        groups = defaultdict(list)
        for entry in self._entries:
            if len(entry[0]) > self._depth:
                groups[_folded(entry[0][self._depth])].append(entry)
        return {letter: _Node(group, self._depth + 1) for letter, group in groups.items()}

    def reading(self, written: str) -> str | None:
        spelling = " ".join(written.split())
        return self.readings.get(spelling, self.readings.get(spelling.lower()))


class Lexicon:
    """Settles whole words, the longest first. Holds back only what may yet become an entry."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._root = _Node([(" ".join(it.split()), reading) for it, reading in entries.items()])
        # Begins with the last character released, which says whether a word starts after it.
        self._held = " "

    def feed(self, text: str, closing: bool) -> AlignedText:
        if not self._root.children:
            return AlignedText.of(text)
        text = self._held + text
        draft, at = AlignedText.of(text), 1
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
