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
_UNUSABLE = re.compile("[\ufdd0-\ufdef\ud800-\udfff]")
"""The noncharacters, and halves of surrogate pairs."""
_CHARACTERS_PER_TOKEN = 5
"""A little more than in English, so that most texts which fit are tokenised once."""
_CUT_TOKENS = 256
"""Cutting a text changes only its last few tokens, and never by this many."""
_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint, placeholder: str = "") -> None:
        self._source = checkpoint.source
        description = checkpoint.read_json("tokenizer.json")
        added = description.get("added_tokens") or []
        controls = [*(token["content"] for token in added), placeholder]
        openers = sorted({control[0] for control in controls if control.strip()})
        swaps = self._swaps = dict(zip(openers, _NONCHARACTERS, strict=False))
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
            # `translate` would hold the interpreter ten times as long.
            value = _UNUSABLE.sub("\ufffd", value)
            for opener, noncharacter in self._swaps.items():
                value = value.replace(opener, noncharacter)
            return value
        if isinstance(value, dict):
            return {self.guarded(key): self.guarded(each) for key, each in value.items()}
        return [*map(self.guarded, value)] if isinstance(value, list | tuple) else value

    def encode(self, text: str) -> list[int]:
        # Only the calls for a batch let other threads run.
        [encoding] = self._tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return list(encoding.ids)

    def encode_within(self, text: str, most: int) -> list[int] | None:
        """None if just its start takes well over `most` tokens. The rest is then not tokenised."""
        end = _CHARACTERS_PER_TOKEN * (most + _CUT_TOKENS)
        while end < len(text):
            if len(self.encode(text[:end])) > most + _CUT_TOKENS:
                return None
            end *= 2
        return self.encode(text)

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
