"""The tokens that a window's decoding starts from."""

from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.vocabulary import Vocabulary
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability
from voxfleet_shared.transcription import Decoding


class Prompter:
    def __init__(self, config: WhisperConfig, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._multilingual = config.multilingual
        self._room = config.max_target_positions // 2 - 1

    def context(self, decoding: Decoding) -> list[int]:
        """Text that Whisper takes to precede the audio: keywords, then the end of the prompt."""
        keywords = self._encode(", ".join(decoding.keywords) + ".") if decoding.keywords else []
        if len(keywords) > self._room:
            raise InvalidRequestError(
                f"The keywords take {len(keywords)} tokens, and this model holds {self._room}.",
                param="keywords",
            )
        prompt = self._encode(decoding.prompt)
        tokens = keywords + prompt[max(0, len(keywords) + len(prompt) - self._room) :]
        return [self._vocabulary.control("startofprev"), *tokens] if tokens else []

    def instruction(self, decoding: Decoding, language: str) -> list[int]:
        start = [self._vocabulary.control("startoftranscript")]
        if not self._multilingual:
            return start
        action = "translate" if decoding.capability is Capability.TRANSLATION else "transcribe"
        return [*start, self._vocabulary.languages[language], self._vocabulary.control(action)]

    def _encode(self, text: str) -> list[int]:
        return self._vocabulary.encode(f" {text.strip()}") if text.strip() else []
