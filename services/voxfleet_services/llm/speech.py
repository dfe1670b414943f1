"""What a family provides when a language model writes its speech tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from voxfleet_services.engines.engine import Generation, LanguageModel, Prompt
from voxfleet_shared.messages import Sampling
from voxfleet_shared.speech import SpeechTokensTask


@dataclass(frozen=True)
class Line:
    prompt: Prompt
    stop_ids: frozenset[int]
    min_tokens: int
    """The logits function, which gets this under the same name, keeps it from ending sooner."""
    max_tokens: int
    """With its stop id. A line that needs more has run away."""

    def generation(
        self,
        sampling: Sampling,
        max_tokens: int,
        generated: Sequence[int] = (),
        cache_salt: str = "",
    ) -> Generation:
        arguments = {"min_tokens": self.min_tokens}
        return Generation(
            self.prompt, sampling, max_tokens, self.stop_ids, generated, arguments, cache_salt
        )


class SpeechModel(Protocol):
    def loadable(self, context: int) -> LanguageModel:
        """Its logits function gives the odds to draw by, at temperature 1."""

    def line(self, task: SpeechTokensTask, voice_tokens: Sequence[int]) -> Line: ...
