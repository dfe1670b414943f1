"""Text that is being normalised, aligned character by character with the text as written."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import regex

# The mask is made of Unicode noncharacters, which are reserved for a program's own use.
SPAN_START = "\ufdd0"
"""Begins a span that has been replaced by its spoken form."""
_DELETED_SPAN_START = "\ufdd1"
SPAN_REST = "\u034f"
"""The rest of a span. It is a combining mark, so a span is one grapheme and is never cut."""

WORD_CHARACTER = r"[[\p{L}\p{N}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}ー]]"
"""Matches only in scripts that have spaces between words."""

_TOUCHING = regex.compile(rf"(?V1)(?<={WORD_CHARACTER}){SPAN_START}+(?={WORD_CHARACTER})")
_WRAPPED_HAN = regex.compile(r"(?<=[\p{scx=Han}\p{scx=Kana}，])\r?\n(?=[\p{Han}\p{Hira}\p{Kana}])")
_SPACES = regex.compile(r"\s{2,}|[^\S\xa0\u202f\u3000]")

Match = regex.Match[str]
Reading = str | Callable[[Match], str | None]
"""The spoken form of a match. None leaves the match to later rules."""


class Rule:
    def __init__(self, pattern: str, reading: Reading, flags: int) -> None:
        self.pattern, self.reading = regex.compile(pattern, flags), reading


def as_written(match: Match) -> str:
    return match[0]


@dataclass(frozen=True)
class Annotation:
    """How the markup says to read some characters, which nothing else may rewrite or split."""

    kind: Literal["say-as", "sub", "phoneme", "sound"]
    value: str = ""
    """SSML's `interpret-as`, `alias` or `ph`."""
    format: str = ""


class Origin(NamedTuple):
    """Where a character comes from in the input, which also has markup."""

    offset: int
    source: str
    """The character itself, or its entity. Empty if the markup only implies it."""
    annotation: Annotation | None = None
    """One that starts here."""
    length: int = 0
    """How many characters the annotation covers."""


@dataclass
class AlignedText:
    """Views of a text, each with one item for every written character."""

    written: str = ""
    masked: str = ""
    """What rules match against. Replaced spans are masked, so none is rewritten twice or split."""
    spoken: list[str] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    """Filled in by the chunker."""

    @classmethod
    def of(cls, written: str) -> "AlignedText":
        return cls(written, written, list(written))

    def __len__(self) -> int:
        return len(self.written)

    def __getitem__(self, span: slice) -> "AlignedText":
        return AlignedText(
            self.written[span], self.masked[span], self.spoken[span], self.origins[span]
        )

    def __add__(self, other: "AlignedText") -> "AlignedText":
        return AlignedText(
            self.written + other.written,
            self.masked + other.masked,
            self.spoken + other.spoken,
            self.origins + other.origins,
        )

    @property
    def text(self) -> str:
        """The spoken text. A reading is spaced apart from a word that it touches, as in "MP3"."""
        text = _TOUCHING.sub(" ", "".join(self.spoken)).replace(SPAN_START, "")
        return _SPACES.sub(" ", _WRAPPED_HAN.sub("", text)).strip()

    def substitute(self, start: int, end: int, words: str) -> None:
        rest = end - start - 1
        mask = (SPAN_START if words else _DELETED_SPAN_START) + SPAN_REST * rest
        self.masked = self.masked[:start] + mask + self.masked[end:]
        self.spoken[start:end] = [words and SPAN_START + words + SPAN_START, *[""] * rest]

    def replace_character(self, at: int, character: str) -> None:
        """Unlike a substitution, it stays open to the rules."""
        self.masked = self.masked[:at] + character + self.masked[at + 1 :]
        self.spoken[at] = character

    def restore(self, start: int, end: int) -> None:
        """Undo a substitution."""
        self.masked = self.masked[:start] + self.written[start:end] + self.masked[end:]
        self.spoken[start:end] = self.written[start:end]

    def rewrite(self, rules: Iterable[Rule]) -> None:
        """Where rules overlap, the earlier one wins."""
        for rule in rules:
            for match in rule.pattern.finditer(self.masked):
                words = rule.reading if isinstance(rule.reading, str) else rule.reading(match)
                if words is not None:
                    self.substitute(*match.span(), words)
