"""A transcript is a row of passages, one per window or segment, on the recording's clock."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from voxfleet_gateway.asr.chunking import Window
from voxfleet_gateway.asr.languages import CHINESE, ChineseScript
from voxfleet_gateway.asr.timing import estimated_words, fitted_to_speech, skipping_pauses
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_shared.messages import Capability, TokenLogprob
from voxfleet_shared.text import is_unspaced
from voxfleet_shared.transcription import DecodingOptions, Segment, WindowText, Word


@dataclass(frozen=True)
class Passage:
    text: str
    """With the space, if any, that joins it to the passage before."""
    start: float
    end: float
    words: tuple[Word, ...]
    result: WindowText
    speaker: str | None = None


@dataclass(frozen=True)
class Transcript:
    passages: tuple[Passage, ...]
    seconds: float
    decoding: DecodingOptions
    notices: tuple[Notice, ...] = ()

    @property
    def text(self) -> str:
        return "".join(passage.text for passage in self.passages)

    @property
    def words(self) -> list[Word]:
        return [word for passage in self.passages for word in passage.words]

    @property
    def speakers(self) -> list[str]:
        """In the order that they first speak."""
        return list(dict.fromkeys(each.speaker for each in self.passages if each.speaker))

    @property
    def logprobs(self) -> list[TokenLogprob]:
        return [each for passage in self.passages for each in passage.result.logprobs]

    @property
    def languages(self) -> list[str]:
        """Those spoken, the one with the most time first."""
        seconds: Counter[str] = Counter()
        for passage in self.passages:
            seconds.update({passage.result.language: passage.end - passage.start})
        return [language for language, _ in seconds.most_common() if language]

    @property
    def written_language(self) -> str | None:
        if self.decoding.capability is Capability.TRANSLATION:
            return "en"
        return next(iter([*self.languages, *self.decoding.languages]), None)


def to_passage(
    window: Window, result: WindowText, script: ChineseScript, previous: Passage | None
) -> Passage:
    if isinstance(result, Segment):
        first, last, speaker = result.start, result.end, result.speaker
        words = estimated_words(result.text, first, last)
        timed = [(word.start, word.end) for word in words]
    else:
        first, last, speaker = 0, window.seconds, None
        words = [word for word in result.words if word.text.strip()]
        timed = fitted_to_speech(words, window.phrase_seconds, window.seconds)
    pieces = [word.text for word in words] or [result.text]
    if result.language in CHINESE:
        pieces = _converted(pieces, script)
    pieces = _spaced(pieces, previous)
    start = window.start_seconds
    return Passage(
        text="".join(pieces),
        start=round(start + first, 3),
        end=round(start + last, 3),
        words=tuple(
            Word(text=text, start=round(start + a, 3), end=round(start + b, 3), tokens=word.tokens)
            for word, text, (a, b) in zip(words, pieces, timed, strict=False)
        ),
        result=result,
        speaker=speaker,
    )


def in_sequence(pieces: Sequence[Transcript]) -> Transcript:
    """The text of recordings that follow one another. Times stay on each one's own clock."""
    passages: list[Passage] = []
    for piece in pieces:
        for passage in piece.passages:
            [text] = _spaced([passage.text], passages[-1] if passages else None)
            passages.append(replace(passage, text=text))
    return Transcript(tuple(passages), sum(each.seconds for each in pieces), pieces[0].decoding)


def following(passage: Passage, previous: Passage | None) -> Passage:
    """Spaced to come after another passage than it did."""
    first, *others = passage.words
    [text] = _spaced([first.text], previous)
    words = (first.model_copy(update={"text": text}), *others)
    return replace(passage, text="".join(word.text for word in words), words=words)


def spread_over_speech(passage: Passage, window: Window) -> Passage:
    """Estimated words are moved out of the pauses, which is where speakers change."""
    if not isinstance(passage.result, Segment) or passage.speaker:
        return passage
    return replace(passage, words=tuple(skipping_pauses(passage.words, window.speech)))


def _converted(pieces: Sequence[str], script: ChineseScript) -> list[str]:
    """Convert as a whole, because the right character can depend on its neighbours."""
    whole = script.convert("".join(pieces))
    edges = [0, *itertools.accumulate(map(len, pieces[:-1])), len(whole)]
    return [whole[start:end] for start, end in itertools.pairwise(edges)]


def _spaced(pieces: Sequence[str], previous: Passage | None) -> list[str]:
    """Single spaces only, so that no text can break a line or a subtitle."""
    spaced = [" " * piece[:1].isspace() + " ".join(piece.split()) for piece in pieces]
    first = spaced[0].lstrip()
    joined = not previous or (is_unspaced(previous.text[-1]) and is_unspaced(first[0]))
    return [first if joined else f" {first}", *spaced[1:]]
