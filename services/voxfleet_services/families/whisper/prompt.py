"""The tokens that a window's decoding starts from."""

from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.vocabulary import Vocabulary
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability
from voxfleet_shared.transcription import DecodingOptions

_CUT_TOKENS = 16


class Prompter:
    def __init__(self, config: WhisperConfig, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._multilingual = config.multilingual
        self._room = config.max_target_positions // 2 - 1
        # Nothing longer fits, so no more is tokenised. The spare tokens are those a cut alters.
        self._most_characters = (self._room + _CUT_TOKENS) * vocabulary.longest_token

    def context(self, decoding: DecodingOptions) -> list[int]:
        """Text that Whisper takes to precede the audio: keywords, then the end of the prompt."""
        listed = (", ".join(decoding.keywords) + ".").strip() if decoding.keywords else ""
        keywords = self._encode(listed[: self._most_characters])
        if len(keywords) > self._room:
            count = f"over {self._room}" if len(listed) > self._most_characters else len(keywords)
            raise InvalidRequestError(
                f"The keywords take {count} tokens, and this model holds {self._room}.",
                param="keywords",
            )
        prompt = self._encode(decoding.prompt.strip()[-self._most_characters :])
        tokens = keywords + prompt[max(0, len(keywords) + len(prompt) - self._room) :]
        return [self._vocabulary.control("startofprev"), *tokens] if tokens else []

    def instruction(self, decoding: DecodingOptions, language: str) -> list[int]:
        start = [self._vocabulary.control("startoftranscript")]
        if not self._multilingual:
            return start
        action = "translate" if decoding.capability is Capability.TRANSLATION else "transcribe"
        return [*start, self._vocabulary.languages[language], self._vocabulary.control(action)]

    def _encode(self, text: str) -> list[int]:
        return self._vocabulary.encode(f" {text}") if text else []
