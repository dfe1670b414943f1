"""The pronunciation lexicon: a user's own readings of words and phrases."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import regex

from voxfleet_gateway.tts.frontend.aligned_text import WORD_CHARACTER, AlignedText

_INSIDE_WORD = regex.compile(rf"(?V1)(?<={WORD_CHARACTER}){WORD_CHARACTER}|\p{{M}}")


class _TrieNode:
    """The trie ignores case, so spellings that differ only by case end at the same node.

    Children are built lazily, because a text reaches very little of a large lexicon.
    """

    def __init__(self, entries: Sequence[tuple[str, str]], depth: int = 0) -> None:
        self._entries, self._depth = entries, depth
        self.readings = dict(entry for entry in entries if len(entry[0]) == depth)

    @functools.cached_property
    def children(self) -> dict[str, "_TrieNode"]:
        groups = defaultdict(list)
        for entry in self._entries:
            if len(entry[0]) > self._depth:
                groups[_fold_case(entry[0][self._depth])].append(entry)
        return {letter: _TrieNode(group, self._depth + 1) for letter, group in groups.items()}

    def reading(self, written: str) -> str | None:
        spelling = " ".join(written.split())
        return self.readings.get(spelling, self.readings.get(spelling.lower()))


class Lexicon:
    """Replaces whole words, longest match first. Buffers only text that may become a match."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._root = _TrieNode([(" ".join(it.split()), reading) for it, reading in entries.items()])
        # Begins with the last character returned, which says whether a word starts after it.
        self._buffer = " "

    def feed(self, text: str, closing: bool) -> AlignedText:
        if not self._root.children:
            return AlignedText.of(text)
        text = self._buffer + text
        aligned, at = AlignedText.of(text), 1
        while at < len(text):
            entry, may_grow = self._longest_entry(text, at)
            if may_grow and not closing:
                break
            end, reading = entry or (at + 1, None)
            if reading is not None:
                aligned.substitute(at, end, reading)
            at = end
        self._buffer = " " if closing else text[at - 1 :]
        return aligned[1:at]

    def _longest_entry(self, text: str, start: int) -> tuple[tuple[int, str] | None, bool]:
        """The longest match's end and reading, and whether more text could change the result."""
        node, longest = self._root, None
        for at in range(start, len(text)):
            child = node.children.get(_fold_case(text[at]))
            if not child or (at == start and _INSIDE_WORD.match(text, at)):
                return longest, False
            node = child
            reading = node.reading(text[start : at + 1]) if node.readings else None
            if reading is not None and not _INSIDE_WORD.match(text, at + 1):
                longest = at + 1, reading
        return longest, True


def _fold_case(character: str) -> str:
    return " " if character.isspace() else character.casefold()
