"""Whisper's tokens: text, control tokens and languages."""

import re
from collections.abc import Iterable
from functools import cached_property

from tokenizers import Tokenizer, models, pre_tokenizers

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.texts import spelt_bytes
from voxfleet_shared.errors import SetupError

_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_ISO_CODES = {"jw": "jv"}


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint, config: WhisperConfig) -> None:
        self._source = checkpoint.source
        self._size = config.vocab_size
        # Control tokens are kept out of this tokenizer, so no text can ever encode to one.
        self._text, self._ids = _read(checkpoint)
        self.end = self.control("endoftext")
        spoken = (_LANGUAGE_TOKEN.fullmatch(token) for token in self.tokens[self.end :])
        self.languages: dict[str, int] = (
            {_ISO_CODES.get(found[1], found[1]): self._ids[found[0]] for found in spoken if found}
            if config.multilingual
            else {"en": self.control("en")}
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
    def longest_token(self) -> int:
        """In bytes, so no token has more characters."""
        return max(map(len, self.tokens[: self.end]))

    def control(self, name: str) -> int:
        if (token := f"<|{name}|>") not in self._ids:
            raise SetupError(f"the tokenizer of {self._source} lacks {token}")
        return self._ids[token]

    def language_of(self, token: str) -> str:
        code = token.strip("<|>")
        return _ISO_CODES.get(code, code)

    def encode(self, text: str) -> list[int]:
        # Only the calls for a batch let other threads run.
        [encoding] = self._text.encode_batch_fast([text])
        return list(encoding.ids)

    def to_bytes(self, ids: Iterable[int]) -> bytes:
        return b"".join(spelt_bytes(self.tokens[number]) for number in ids)


def _read(checkpoint: Checkpoint) -> tuple[Tokenizer, dict[str, int]]:
    folder = checkpoint.folder
    try:
        if checkpoint.has("tokenizer.json"):
            whole = Tokenizer.from_file(str(folder / "tokenizer.json"))
            pairs, ids = whole.model, whole.get_vocab()
        else:
            pairs = models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
            ids = Tokenizer(pairs).get_vocab() | checkpoint.read_json("added_tokens.json")
    except Exception as error:  # The library raises nothing narrower.
        raise SetupError(f"cannot read the tokenizer of {checkpoint.source}: {error}") from None
    text = Tokenizer(pairs)
    text.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return text, ids
