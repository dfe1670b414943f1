"""Dots' prompts."""

from collections.abc import Sequence

from voxfleet_services.families.dots.config import DotsConfig
from voxfleet_services.llm.prompt_format import PromptFormat
from voxfleet_shared.chat import Audio


class DotsPromptFormat(PromptFormat):
    stop_tokens = ("<|endofassistant|>", "<|endoftext|>")

    def __init__(self, config: DotsConfig) -> None:
        _, self.placeholder, _ = config.audio_tokens
        self._clip = "".join(config.audio_tokens)

    def content(self, parts: Sequence[str | Audio]) -> str:
        return "".join(
            part if isinstance(part, str) else "\n" * bool(position) + self._clip
            for position, part in enumerate(parts)
        )
