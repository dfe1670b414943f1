"""A transcript as Markdown: paragraphs, each with its speaker and its time."""

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence

from voxfleet_gateway.asr.breaks import cheapest_split, width
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.asr.words import split_segments
from voxfleet_shared.text import ends_sentence
from voxfleet_shared.transcription import Word

_IDEAL_COLUMNS, _MAX_COLUMNS = 400, 800
"""About 70 and 140 words of English."""
_MAX_PAUSE_S = 3.0
# A break gains the length of its pause, so these are in seconds too.
_PARAGRAPH_COST_S, _LENGTH_COST_S, _MID_SENTENCE_COST_S = 1.0, 1.5, 6.0

_INLINE_SYNTAX = re.compile(r"[\\`*_\[\]~|]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_HTML_SYNTAX = re.compile(r"[<>]|&(?=#?\w+;)")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
"""Some renderers take a tag for HTML even after a backslash."""


def to_markdown(transcript: Transcript) -> str:
    """A paragraph is one line that begins with our own markup, so no text can begin a block."""
    paragraphs = []
    for speaker, turn in itertools.groupby(transcript.passages, lambda passage: passage.speaker):
        label = f"**{_escape(speaker)}** " if speaker else ""
        for words in _paragraphs([word for passage in turn for word in passage.words]):
            minutes, seconds = divmod(int(words[0].start), 60)
            time = f"[{minutes // 60:02}:{minutes % 60:02}:{seconds:02}]"
            paragraphs.append(f"{label}{time} {_escape(''.join(word.text for word in words))}\n")
    return "\n".join(paragraphs)


def _paragraphs(words: Sequence[Word]) -> Iterator[list[Word]]:
    """They end with sentences, at the longest pauses that give them a readable length."""
    segments = list(split_segments(words))
    widths = (width("".join(word.text for word in segment)) for segment in segments)
    edges = [0, *itertools.accumulate(widths)]
    ending = [_break_cost(a[-1], b[0]) for a, b in itertools.pairwise(segments)] + [0]

    def cost(first: int, stop: int) -> float:
        off_length = (edges[stop] - edges[first]) / _IDEAL_COLUMNS - 1
        return _PARAGRAPH_COST_S + _LENGTH_COST_S * off_length**2 + ending[stop - 1]

    furthest = [
        max(first + 1, bisect.bisect_right(edges, edge + _MAX_COLUMNS) - 1)
        for first, edge in enumerate(edges[:-1])
    ]
    for first, stop in cheapest_split(furthest, cost):
        yield [word for segment in segments[first:stop] for word in segment]


def _break_cost(before: Word, after: Word) -> float:
    pause = min(after.start - before.end, _MAX_PAUSE_S)
    return _MID_SENTENCE_COST_S * (not ends_sentence(before.text, after.text)) - pause


def _escape(text: str) -> str:
    text = _INLINE_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))
    if text.count("$") > 1:  # Many renderers take what lies between two for a formula.
        text = text.replace("$", r"\$")
    return _HTML_SYNTAX.sub(lambda sign: _ENTITIES[sign[0]], text)
