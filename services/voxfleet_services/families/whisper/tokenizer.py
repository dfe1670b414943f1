"""Whisper's tokenizer, and the prompt that a window's decoding starts from."""

import re
from collections.abc import Iterable
from functools import cached_property

from tokenizers import Tokenizer, models, pre_tokenizers

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_shared.errors import InvalidRequestError, SetupError
from voxfleet_shared.messages import Capability
from voxfleet_shared.text import token_bytes
from voxfleet_shared.transcription import DecodingOptions

_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_ISO_CODES = {"jw": "jv"}
_SPARE_TOKENS = 16


class WhisperTokenizer:
    def __init__(self, checkpoint: Checkpoint, config: WhisperConfig) -> None:
        self._source = checkpoint.source
        self._size = config.vocab_size
        # Special tokens are kept out of this tokenizer, so no text can ever encode to one.
        self._text, self._ids = _read_tokenizer(checkpoint)
        self.eot = self.special_token("endoftext")
        matches = (_LANGUAGE_TOKEN.fullmatch(token) for token in self.tokens[self.eot :])
        self.languages: dict[str, int] = (
            {_ISO_CODES.get(found[1], found[1]): self._ids[found[0]] for found in matches if found}
            if config.multilingual
            else {"en": self.special_token("en")}
        )

    @staticmethod
    def is_in(checkpoint: Checkpoint) -> bool:
        separate = ("vocab.json", "merges.txt", "added_tokens.json")
        return checkpoint.has("tokenizer.json") or all(map(checkpoint.has, separate))

    @cached_property
    def tokens(self) -> list[str]:
        """By id. Older tokenizers leave out the timestamps, which come last."""
        names = {number: token for token, number in self._ids.items()}
        return [names.get(number, f"<|{number}|>") for number in range(self._size)]

    @cached_property
    def max_token_bytes(self) -> int:
        return max(map(len, self.tokens[: self.eot]))

    def special_token(self, name: str) -> int:
        if (token := f"<|{name}|>") not in self._ids:
            raise SetupError(f"the tokenizer of {self._source} lacks {token}")
        return self._ids[token]

    def language_of(self, token: str) -> str:
        code = token.strip("<|>")
        return _ISO_CODES.get(code, code)

    def encode(self, text: str) -> list[int]:
        # Only the batch methods release the GIL.
        [encoding] = self._text.encode_batch_fast([text])
        return list(encoding.ids)

    def to_bytes(self, ids: Iterable[int]) -> bytes:
        return b"".join(token_bytes(self.tokens[number]) for number in ids)


def _read_tokenizer(checkpoint: Checkpoint) -> tuple[Tokenizer, dict[str, int]]:
    folder = checkpoint.folder
    try:
        if checkpoint.has("tokenizer.json"):
            whole = Tokenizer.from_file(str(folder / "tokenizer.json"))
            bpe, ids = whole.model, whole.get_vocab()
        else:
            bpe = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
            ids = Tokenizer(bpe).get_vocab() | checkpoint.read_json("added_tokens.json")
    except Exception as error:  # The library raises nothing narrower.
        raise SetupError(f"cannot read the tokenizer of {checkpoint.source}: {error}") from None
    text = Tokenizer(bpe)
    text.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return text, ids


class WhisperPrompter:
    def __init__(self, config: WhisperConfig, tokenizer: WhisperTokenizer) -> None:
        self._tokenizer = tokenizer
        self._multilingual = config.multilingual
        self._max_tokens = config.max_target_positions // 2 - 1
        # Longer text cannot fit, so it is cut first. The spare tokens are those the cut alters.
        self._max_characters = (self._max_tokens + _SPARE_TOKENS) * tokenizer.max_token_bytes

    def previous_text(self, decoding: DecodingOptions) -> list[int]:
        """Text that Whisper takes to precede the audio: keywords, then the end of the prompt."""
        listed = (", ".join(decoding.keywords) + ".").strip() if decoding.keywords else ""
        keywords = self._encode(listed[: self._max_characters])
        if len(keywords) > self._max_tokens:
            was_cut = len(listed) > self._max_characters
            count = f"over {self._max_tokens}" if was_cut else len(keywords)
            raise InvalidRequestError(
                f"The keywords take {count} tokens, and this model holds {self._max_tokens}.",
                param="keywords",
            )
        prompt = self._encode(decoding.prompt.strip()[-self._max_characters :])
        tokens = keywords + prompt[max(0, len(keywords) + len(prompt) - self._max_tokens) :]
        return [self._tokenizer.special_token("startofprev"), *tokens] if tokens else []

    def sot_sequence(self, decoding: DecodingOptions, language: str) -> list[int]:
        start = [self._tokenizer.special_token("startoftranscript")]
        if not self._multilingual:
            return start
        action = "translate" if decoding.capability is Capability.TRANSLATION else "transcribe"
        return [*start, self._tokenizer.languages[language], self._tokenizer.special_token(action)]

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(f" {text}") if text else []
