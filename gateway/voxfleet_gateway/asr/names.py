"""Keeps each name's spelling the same through an English recording.

Windows are decoded in parallel, so the model does not see how it spelt a name before. Only whole
names that sound the same are respelt, since there the audio cannot have decided the spelling.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from voxfleet_gateway.asr.transcript import Passage
from voxfleet_shared.transcription import DecodedText

T = TypeVar("T", bound=DecodedText)

_TITLE = r"(?:Mr|Mrs|Ms|Dr|St)\. "
_WORD = rf"(?!{_TITLE})[A-Z][a-z]+\b"
_NAME = re.compile(rf"\b(?:{_TITLE})?{_WORD}(?: {_WORD})*")
_MID_SENTENCE = re.compile(r"[\w,;] ")
_SAME_SOUND = (
    (r"ph", "f"),
    (r"ck|c(?=[alortu]|\b)", "k"),
    (r"(?<=[^aeiou ]{2})(?:ie|ey)\b", "y"),  # Not Marie and Mary.
    (r"(?<=[^aeiou ])y(?=\w)", "i"),
    (r"(?<=a)h\b", ""),
    (r"([^aeiou])\1(?!(?:a|y|er)\b)", r"\1"),  # Not Holly and Holy, or Tiller and Tyler.
    (r"(w|[lrw][dkmnpt]|(?:ee|oo)[dklmnprt])e\b", r"\1"),  # Not Jane and Jan.
)


class NameSpellings:
    """Counts the spellings of one recording. It holds no more names than the transcript does."""

    def __init__(self, hints: str) -> None:
        """The spellings in `hints` are the caller's, and are never changed."""
        self._given = set(re.findall(r"\w+", hints))
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)

    def respell(self, result: T) -> T:
        """Give each name its commonest spelling so far, or in a tie its first."""
        self._count(result)
        return self._to_commonest(result)

    def respell_all(self, passages: Sequence[Passage]) -> list[Passage]:
        """The commonest spelling may have changed on the way, so a whole transcript is redone."""
        texts = [DecodedText(text=it.text, language=it.language, words=it.words) for it in passages]
        for text in texts:
            self._count(text)
        pairs = zip(passages, map(self._to_commonest, texts), strict=True)
        return [replace(passage, text=new.text, words=new.words) for passage, new in pairs]

    def _count(self, result: DecodedText) -> None:
        for match in _find_names(result):
            self._counts[_sound(match[0])][match[0]] += 1

    def _to_commonest(self, result: T) -> T:
        changes: list[tuple[int, str, str]] = []
        for match in _find_names(result):
            [(usual, _)] = self._counts[_sound(match[0])].most_common(1)
            for old, new in zip(re.finditer(r"\S+", match[0]), usual.split(), strict=True):
                if old[0] != new and old[0] not in self._given:
                    changes.append((match.start() + old.start(), old[0], new))
        if not changes:
            return result
        words, offset = [], 0
        for word in result.words:
            words.append(word.model_copy(update={"text": _apply(changes, word.text, offset)}))
            offset += len(word.text)
        return result.model_copy(
            update={"text": _apply(changes, result.text, 0), "words": tuple(words)}
        )


def _find_names(result: DecodedText) -> list[re.Match[str]]:
    """A lone capital at the start of a sentence may be any word."""
    text = result.text if result.language == "en" else ""
    return [
        match
        for match in _NAME.finditer(text)
        if " " in match[0] or _MID_SENTENCE.fullmatch(text[: match.start()][-2:])
    ]


def _sound(name: str) -> str:
    name = name.lower()
    for pattern, replacement in _SAME_SOUND:
        name = re.sub(pattern, replacement, name)
    return name


def _apply(changes: list[tuple[int, str, str]], text: str, offset: int) -> str:
    """`text` starts at `offset` in the text whose positions the changes give."""
    for position, old, new in reversed(changes):
        if (at := position - offset) >= 0 and text.startswith(old, at):
            text = text[:at] + new + text[at + len(old) :]
    return text
