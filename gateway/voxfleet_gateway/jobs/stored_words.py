"""A speech's words in format 1, and subtitles from them.

A job's input is removed when it ends, so what subtitles need of it is stored with the words.
"""

import html
import itertools
from collections.abc import Sequence

import regex

from voxfleet_gateway.asr.subtitles import to_srt, to_vtt
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.jobs.records import StoredModel
from voxfleet_gateway.schemas.transcription import CueLimits
from voxfleet_gateway.tts.words import TimedWord
from voxfleet_shared.formats import TranscriptFormat
from voxfleet_shared.text import ends_sentence
from voxfleet_shared.transcription import DecodingOptions, Word

_MARKUP = regex.compile(r"<[^<>]*>|\[\w+:[^\[\]]*\]|\]\([^()]*\)|!\[|[*_`~\[\]]")
_ENTITY = regex.compile(r"&#?\w{1,32};")
_CLOSING = regex.compile(r"""(?:[\p{Term}\p{Pe}\p{Pf}\p{Pd}…"']|\p{Zs}[\p{Term}…—–»](?!\w)){0,8}""")
_OPENING = regex.compile(r"""(?r)(?:[\p{Ps}\p{Pi}¿¡"']|«\p{Zs}){0,4}""")
_LONE_SIGN = regex.compile(r"( (?!\|)[\p{Sm}\p{Sc}&%°§@/]{1,3}\p{Term}?)\s*")
"""A voice reads it, but it is a timed word only once normalisation has written it out."""
_SPACES = regex.compile(r"[\s\p{Cc}]+")

_StoredWord = tuple[str, int, float, float, str]
"""The word as written, its offset, start and end, and its text in subtitles."""


class StoredWords(StoredModel):
    passages: tuple[tuple[_StoredWord, ...], ...]
    """No cue spans two of them."""
    estimated: bool = False

    @property
    def words(self) -> list[TimedWord]:
        return [TimedWord(*word[:4]) for passage in self.passages for word in passage]

    def subtitles(self, format: TranscriptFormat, seconds: float, limits: CueLimits) -> str:
        passages = []
        for stored in filter(None, self.passages):
            words = tuple(Word(text=text, start=a, end=b) for _, _, a, b, text in stored)
            text = "".join(word.text for word in words)
            passages.append(Passage(text, words[0].start, words[-1].end, words))
        transcript = Transcript(tuple(passages), seconds, DecodingOptions())
        return (to_srt if format is TranscriptFormat.SRT else to_vtt)(transcript, limits)


def store_words(
    text: str, chunks: Sequence[Sequence[TimedWord]], normalize: bool, estimated: bool = False
) -> StoredWords:
    """`chunks` has the words of each text chunk of `text`."""
    words = [word for chunk in chunks for word in chunk]
    ends = [0, *(word.offset + len(word.word) for word in words)]
    starts = [*(word.offset for word in words), len(text)]
    gaps = [text[end:start] for end, start in zip(ends, starts, strict=True)]
    shown = _shown_words([word.word for word in words], gaps, normalize)
    chunk_starts = set(itertools.accumulate(map(len, chunks)))
    passages: list[list[_StoredWord]] = []
    for at, word in enumerate(words):
        # A text chunk may also end within a sentence, where only a space follows it.
        may_break = gaps[at].strip(" ") or ends_sentence(shown[at - 1], "")
        if not at or (at in chunk_starts and may_break):
            passages.append([])
        passages[-1].append((word.word, word.offset, word.start, word.end, shown[at]))
    return StoredWords(passages=tuple(map(tuple, passages)), estimated=estimated)


def _shown_words(words: Sequence[str], gaps: Sequence[str], normalize: bool) -> list[str]:
    """Each word with its leading space, and the punctuation that markup or a space parts from it.

    `gaps` is the text before, between and after the words.
    """

    def decoded(text: str) -> str:
        return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if normalize else text

    closings, openings = [], []
    for at, gap in enumerate(gaps):
        gap = decoded(_MARKUP.sub("", gap))
        closing = _edge(_CLOSING, gap) if at else ""
        rest = gap[len(closing) :]
        if sign := _LONE_SIGN.fullmatch(rest):
            closing += sign[1]
        closings.append(closing)
        openings.append(" " * bool(_SPACES.search(rest)) + _edge(_OPENING, rest))
    parts = zip(openings, map(decoded, words), closings[1:], strict=False)
    return [_SPACES.sub(" ", "".join(part)) for part in parts]


def _edge(pattern: regex.Pattern[str], text: str) -> str:
    return found[0] if (found := pattern.match(text)) else ""
