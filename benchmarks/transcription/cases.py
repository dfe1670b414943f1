"""What is raced, and how many times as fast as each peer voxfleet is meant to be."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tests.support import corpus

FASTER_WHISPER, VLLM = "faster-whisper", "vllm serve"


@dataclass(frozen=True)
class Case:
    name: str
    recordings: str
    targets: Mapping[str, float]
    """For a processor with bfloat16. With 0 the speed is only reported."""
    language: str | None = "en"
    at_once: int = 1
    rounds: int = 1
    """More where a round has so few turns that one slow spell would decide it."""
    model: str | None = None
    error_rate: Callable[[Sequence[str], Sequence[str]], float] = corpus.word_error_rate
    error_margin: float = 0.5

    @property
    def options(self) -> dict[str, str]:
        return {"language": self.language} if self.language else {}


CASES = (
    Case("Short clips", "short", {FASTER_WHISPER: 2.5, VLLM: 2}),
    Case("Short clips, eight at once", "short", {FASTER_WHISPER: 3, VLLM: 2}, at_once=8, rounds=3),
    Case("A long recording", "long", {FASTER_WHISPER: 1.75, VLLM: 1.2}, rounds=3),
    Case("Short clips, language detected", "short", {FASTER_WHISPER: 2.5}, language=None),
    Case(
        "Other languages, detected",
        "multilingual",
        {FASTER_WHISPER: 0},
        language=None,
        error_rate=corpus.character_error_rate,
        error_margin=2,
    ),
    Case(
        "Short clips, whisper-small", "short", {FASTER_WHISPER: 2.5}, model="openai/whisper-small"
    ),
)
