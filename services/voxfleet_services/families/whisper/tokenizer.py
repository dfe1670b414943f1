"""Whisper's tokenizer, and the prompt that a window's decoding starts from."""

import re
from collections.abc import Iterable, Sequence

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
        self._config = config
        # Special tokens are kept out of this tokenizer, so no text can ever encode to one.
        self._text, self._ids = _read_tokenizer(checkpoint)
        self.eot = self.special_token("endoftext")
        names = {number: token for token, number in self._ids.items()}
        self.tokens = [names.get(number, f"<|{number}|>") for number in range(config.vocab_size)]
        """By id. Older tokenizers leave out the timestamps, which come last."""
        self._max_token_bytes = max(map(len, self.tokens[: self.eot]))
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

    @property
    def _max_previous_tokens(self) -> int:
        return self._config.max_target_positions // 2 - 1

    def kept_keywords(self, decoding: DecodingOptions) -> Sequence[str]:
        """If some may be dropped, each that still fits after those before it."""
        if not decoding.may_drop_keywords:
            return decoding.keywords
        kept, room = [], self._max_previous_tokens
        for keyword in decoding.keywords[:room]:
            # Its separator is a comma or a full stop, and either may merge with its last token.
            size = max(len(self._encode_spaced(keyword + mark)) for mark in ",.")
            if size <= room:
                kept.append(keyword)
                room -= size
        return kept

    def previous_text(self, decoding: DecodingOptions) -> list[int]:
        """Text that Whisper takes to precede the audio: keywords, then the end of the prompt."""
        max_tokens, kept = self._max_previous_tokens, self.kept_keywords(decoding)
        # Longer text cannot fit, so it is cut first. The spare tokens are those the cut alters.
        max_characters = (max_tokens + _SPARE_TOKENS) * self._max_token_bytes
        listed = (", ".join(kept) + ".").strip() if kept else ""
        keywords = self._encode_spaced(listed[:max_characters])
        if len(keywords) > max_tokens:
            was_cut = len(listed) > max_characters
            count = f"over {max_tokens}" if was_cut else len(keywords)
            raise InvalidRequestError(
                f"The keywords take {count} tokens, and this model holds {max_tokens}.",
                param="keywords",
            )
        prompt = self._encode_spaced(decoding.prompt.strip()[-max_characters:])
        tokens = keywords + prompt[max(0, len(keywords) + len(prompt) - max_tokens) :]
        return [self.special_token("startofprev"), *tokens] if tokens else []

    def sot_sequence(self, decoding: DecodingOptions, language: str) -> list[int]:
        start = [self.special_token("startoftranscript")]
        if not self._config.multilingual:
            return start
        action = "translate" if decoding.capability is Capability.TRANSLATION else "transcribe"
        return [*start, self.languages[language], self.special_token(action)]

    def _encode_spaced(self, text: str) -> list[int]:
        return self.encode(f" {text}") if text else []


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
