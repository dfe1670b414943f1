"""A language model's tokens, and the guard that keeps a user's text from becoming control tokens.

A template joins its own control tokens and the user's text into one string. So beforehand, each
character that could begin a control token is swapped, in the user's text, for a Unicode
noncharacter. The tokenizer finds the control tokens first, and only then swaps those back.
"""

import json
import re
from typing import Any

from tokenizers import Tokenizer

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.texts import spelt_bytes
from voxfleet_shared.errors import SetupError

_NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]
_SURROGATES = [chr(code) for code in range(0xD800, 0xE000)]
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint, placeholder: str = "") -> None:
        self._source = checkpoint.source
        description = checkpoint.read_json("tokenizer.json")
        added = description.get("added_tokens") or []
        controls = [*(token["content"] for token in added), placeholder]
        openers = sorted({control[0] for control in controls if control.strip()})
        swaps = dict(zip(openers, _NONCHARACTERS, strict=False))
        self._guard = str.maketrans(dict.fromkeys(_NONCHARACTERS + _SURROGATES, "\ufffd") | swaps)
        try:
            self._tokenizer = Tokenizer.from_str(json.dumps(_unswapping(description, swaps)))
        except Exception as error:  # The library raises nothing narrower.
            raise SetupError(f"cannot read the tokenizer of {self._source}: {error}") from None
        if placeholder and self.find(placeholder) is None:
            self._tokenizer.add_special_tokens([placeholder])
        self._added = self._tokenizer.get_added_tokens_decoder()
        self.is_byte_level = "ByteLevel" in json.dumps(description.get("decoder"))
        """Otherwise it is SentencePiece, which puts a space before a text's first word."""

    @property
    def size(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    def guarded(self, value: Any) -> Any:
        """Any JSON value, with no string in it able to make a control token."""
        if isinstance(value, str):
            return value.translate(self._guard)
        if isinstance(value, dict):
            return {self.guarded(key): self.guarded(each) for key, each in value.items()}
        return [*map(self.guarded, value)] if isinstance(value, list | tuple) else value

    def encode(self, text: str) -> list[int]:
        # Only the calls for a batch let other threads run.
        [encoding] = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return list(encoding.ids)

    def find(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def id_of(self, token: str) -> int:
        if (found := self.find(token)) is None:
            raise SetupError(f"the tokenizer of {self._source} lacks {token}")
        return found

    def to_bytes(self, number: int) -> bytes:
        """Nothing for a special token, or for an id that only pads the model's table."""
        if added := self._added.get(number):
            return b"" if added.special else str(added.content).encode()
        token: str = self._tokenizer.id_to_token(number) or ""
        if self.is_byte_level:
            return spelt_bytes(token)
        byte = _BYTE_TOKEN.fullmatch(token)
        return bytes.fromhex(byte[1]) if byte else token.replace("▁", " ").encode()


def _unswapping(description: dict[str, Any], swaps: dict[str, str]) -> dict[str, Any]:
    steps = [{"type": "Replace", "pattern": {"String": b}, "content": a} for a, b in swaps.items()]
    own = description.get("normalizer")
    return description | {
        "added_tokens": [t | {"normalized": False} for t in description.get("added_tokens") or []],
        "normalizer": {"type": "Sequence", "normalizers": steps + [own] * bool(own)},
        "padding": None,
        "truncation": None,
    }
