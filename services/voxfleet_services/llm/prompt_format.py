"""A family's prompt format: how it lays out audio, and how it asks for and parses a transcript."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from voxfleet_shared.chat import AudioPlaceholder, Turn
from voxfleet_shared.transcription import DecodingOptions, TranscribeTask

THINK, END_THINK = "<think>", "</think>"
CALL, END_CALL = "<tool_call>", "</tool_call>"

Json = dict[str, Any]

_SLACK_TOKENS = 128


@dataclass(frozen=True)
class ParsedSegment:
    text: str
    start: float
    end: float
    speaker: str | None = None


class TranscriptParser(Protocol):
    def feed(self, text: str) -> list[ParsedSegment]:
        """Return the segments that `text` completes."""

    def finish(self) -> list[ParsedSegment]: ...


class PromptFormat:
    """The defaults suit a model that takes plain chat."""

    placeholder = ""
    """The token that stands for a clip."""
    clip_template = "{}"
    """How a clip appears in a message, with braces for its placeholder."""
    part_separator = ""
    stop_tokens: tuple[str, ...] = ()
    """In addition to those that the checkpoint names."""
    tokens_per_second: float = 12
    """An upper bound on a transcript's token rate."""
    sets_thinking = True
    """If false, `enable_thinking` stays undefined, which a template may distinguish from false."""
    renders_tools = False
    """If true, `messages` renders tools, calls and results as text, and the template gets none."""
    instruction = "Transcribe the audio."

    def messages(self, messages: list[Json], tools: Sequence[Json]) -> list[Json]:
        """The messages for the chat template. User text in both arguments is already escaped."""
        return messages

    def content(self, parts: Sequence[str | AudioPlaceholder]) -> str:
        """A message's text."""
        clip = self.clip_template.format(self.placeholder)
        return self.part_separator.join(part if isinstance(part, str) else clip for part in parts)

    def layout(self, rows: int) -> list[int | str]:
        """What replaces a clip's placeholder: runs of that many embeddings, with tokens between."""
        return [rows]

    def transcription(self, decoding: DecodingOptions) -> list[Turn]:
        return [Turn(role="user", parts=(AudioPlaceholder(), hints(decoding) + self.instruction))]

    def token_budget(self, seconds: float) -> int:
        return _SLACK_TOKENS + round(seconds * self.tokens_per_second)

    def transcript_parser(self, task: TranscribeTask) -> TranscriptParser:
        return _PlainParser(task)


def hints(decoding: DecodingOptions) -> str:
    """Lines to go before an instruction to transcribe."""
    lines = {"Context": decoding.prompt, "Terms to expect": ", ".join(decoding.keywords)}
    return "".join(f"{label}: {text}\n" for label, text in lines.items() if text)


class _PlainParser:
    """Returns all the text as one segment, which spans the window's speech."""

    def __init__(self, task: TranscribeTask) -> None:
        phrases = task.phrases or [(0, task.seconds)]
        self._start, self._end = phrases[0][0], min(phrases[-1][1], task.seconds)
        self._text = ""

    def feed(self, text: str) -> list[ParsedSegment]:
        self._text += text
        return []

    def finish(self) -> list[ParsedSegment]:
        text = self._text.strip()
        return [ParsedSegment(text, self._start, self._end)] if text else []
