"""Parakeet's SentencePiece vocabulary, and the languages that it shows the model to know."""

import re

from tokenizers import Tokenizer

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_shared.errors import SetupError
from voxfleet_shared.text import scripts_of

# No file of the checkpoint lists them. These are the ones on the model card of version 3.
_EUROPEAN = "en bg cs da de el es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_CONTROL_TOKEN = re.compile(r"<.+>")


class ParakeetTokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        try:
            tokenizer = Tokenizer.from_buffer(checkpoint.read_bytes("tokenizer.json"))
        except ValueError as error:
            raise SetupError(f"cannot read the tokenizer of {checkpoint.source}: {error}") from None
        self.pieces = {
            number: "" if _CONTROL_TOKEN.fullmatch(token) else token.replace("▁", " ")
            for token, number in tokenizer.get_vocab().items()
        }
        """The text of each token. One that begins a word begins with a space."""
        self.characters = frozenset("".join(self.pieces.values()))
        self._tokenizer = tokenizer
        is_multilingual = "Cyrillic" in scripts_of("".join(self.characters))
        self.languages = tuple(_EUROPEAN.split()) if is_multilingual else ("en",)

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))
