"""How a family writes audio into a prompt, and how it asks for and reads a transcript."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from voxfleet_shared.chat import Audio, Turn
from voxfleet_shared.transcription import DecodingOptions, TranscribeTask

CALL, END_CALL = "<tool_call>", "</tool_call>"

Json = dict[str, Any]

_SPARE_TOKENS = 128


@dataclass(frozen=True)
class Utterance:
    text: str
    start: float
    end: float
    speaker: str | None = None


class TranscriptParser(Protocol):
    def feed(self, text: str) -> list[Utterance]:
        """Those that `text` completes."""

    def finish(self) -> list[Utterance]: ...


class PromptFormat:
    """The defaults suit a model that takes plain chat."""

    placeholder = ""
    """The token that stands for a clip."""
    stop_tokens: tuple[str, ...] = ()
    """Besides those that the checkpoint names."""
    tokens_per_second: float = 12
    """The most that a transcript takes."""
    sets_thinking = True
    """If not, `enable_thinking` stays undefined, which a template may tell from false."""
    writes_tools = False
    """If so, `messages` writes tools, calls and results as text, and the template gets none."""
    instruction = "Transcribe the audio."

    def messages(self, messages: list[Json], tools: Sequence[Json]) -> list[Json]:
        """What the template is given. The caller's text in both arguments is already guarded."""
        return messages

    def content(self, parts: Sequence[str | Audio]) -> str:
        """A message's text."""
        return "".join(part if isinstance(part, str) else self.placeholder for part in parts)

    def layout(self, rows: int) -> list[int | str]:
        """What a clip's placeholder becomes: runs of so many of its rows, and tokens between."""
        return [rows]

    def transcription(self, decoding: DecodingOptions) -> list[Turn]:
        return [Turn(role="user", parts=(Audio(), hints(decoding) + self.instruction))]

    def token_budget(self, seconds: float) -> int:
        return _SPARE_TOKENS + round(seconds * self.tokens_per_second)

    def transcript_parser(self, task: TranscribeTask) -> TranscriptParser:
        return _PlainParser(task)


def hints(decoding: DecodingOptions) -> str:
    """Lines to go before an instruction to transcribe."""
    lines = {"Context": decoding.prompt, "Terms to expect": ", ".join(decoding.keywords)}
    return "".join(f"{label}: {text}\n" for label, text in lines.items() if text)


class _PlainParser:
    """All the text is one utterance, as long as the window's speech."""

    def __init__(self, task: TranscribeTask) -> None:
        phrases = task.phrases or [(0, task.seconds)]
        self._start, self._end = phrases[0][0], min(phrases[-1][1], task.seconds)
        self._text = ""

    def feed(self, text: str) -> list[Utterance]:
        self._text += text
        return []

    def finish(self) -> list[Utterance]:
        text = self._text.strip()
        return [Utterance(text, self._start, self._end)] if text else []
