"""Subtitles: SubRip (SRT) and WebVTT, from the same cues."""

import html
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from wcwidth import wcswidth

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.asr.words import best_break, split_segments
from voxfleet_gateway.schemas.transcription import CueLimits
from voxfleet_shared.transcription import Word

_MIN_CUE_S = 1.0
"""A shorter cue stays up this long, unless the next one starts sooner."""
_SRT_MARKUP = str.maketrans("<>{}", "‹›()")
"""SubRip has tags and no way to escape them, so a name gets the nearest harmless signs."""
_SRT_SYNTAX = re.compile(r"<(?=[/A-Za-z])|(?<=\S)>|[{}]")


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    text: str
    speaker: str | None = None


def to_srt(transcript: Transcript, limits: CueLimits) -> str:
    return "".join(
        f"{number}\n{_timestamps(cue, ',')}\n{cue.text}\n\n"
        for number, cue in enumerate(cues(transcript, limits, _srt_label), 1)
    )


def to_vtt(transcript: Transcript, limits: CueLimits) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_timestamps(cue, '.')}\n{_voice_tag(cue)}{html.escape(cue.text, quote=False)}\n\n"
        for cue in cues(transcript, limits)
    )


def without_srt_markup(text: str) -> str:
    """For text that a user wrote. A sign on its own, as in "dose < 5", is no tag and stays."""
    return _SRT_SYNTAX.sub(lambda sign: sign[0].translate(_SRT_MARKUP), text)


def cues(
    transcript: Transcript, limits: CueLimits, label: Callable[[str | None], str] = lambda _: ""
) -> Iterator[Cue]:
    """`label` writes a speaker into the text, where it counts towards the limits."""
    groups = [
        (group, passage.speaker)
        for passage in transcript.passages
        for segment in split_segments(passage.words)
        for group in _split_to_fit(segment, limits, label(passage.speaker))
    ]
    groups.sort(key=lambda group: group[0][0].start)  # Speakers may overlap.
    next_starts = [words[0].start for words, _ in groups[1:]] + [transcript.seconds]
    for (words, speaker), next_start in zip(groups, next_starts, strict=False):
        start = words[0].start
        end = max(words[-1].end, min(start + _MIN_CUE_S, next_start))
        text = "\n".join(_balance_lines(words, limits))
        yield Cue(start, min(end, start + limits.seconds), text, speaker)


def _srt_label(speaker: str | None) -> str:
    return f"{speaker.translate(_SRT_MARKUP)}:" if speaker else ""


def _voice_tag(cue: Cue) -> str:
    return f"<v {html.escape(cue.speaker, quote=False)}>" if cue.speaker else ""


def _split_to_fit(words: Sequence[Word], limits: CueLimits, label: str) -> list[Sequence[Word]]:
    first = words[0].model_copy(update={"text": f"{label} {words[0].text.lstrip()}"})
    shown = [first, *words[1:]] if label else words
    brief = words[-1].end - words[0].start <= limits.seconds
    if len(words) == 1 or (brief and len(_wrap(shown, limits.columns)) <= limits.lines):
        return [shown]
    stop = best_break(words)
    return _split_to_fit(words[:stop], limits, label) + _split_to_fit(words[stop:], limits, label)


def _balance_lines(words: Sequence[Word], limits: CueLimits) -> list[str]:
    """The fewest lines, made as even as they can be."""
    lines = _wrap(words, limits.columns)
    narrowest = math.ceil(sum(map(_width, lines)) / len(lines))
    candidates = (_wrap(words, columns) for columns in range(narrowest, limits.columns))
    return next((each for each in candidates if len(each) == len(lines)), lines)


def _wrap(words: Sequence[Word], columns: int) -> list[str]:
    """A word is never broken, so one that is wider than a line has a line to itself."""
    lines: list[str] = []
    for word in words:
        if lines and _width(lines[-1] + word.text) <= columns:
            lines[-1] += word.text
        else:
            lines.append(word.text.lstrip())
    return lines


def _width(text: str) -> int:
    width = wcswidth(text)
    return len(text) if width < 0 else width


def _timestamps(cue: Cue, decimal_mark: str) -> str:
    def clock(seconds: float) -> str:
        minutes, ms = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{decimal_mark}{ms % 1000:03}"

    return f"{clock(cue.start)} --> {clock(cue.end)}"
