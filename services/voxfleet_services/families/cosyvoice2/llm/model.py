"""Tokenises a text chunk and builds its prompt: start, preamble, text, task, then any speech."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer
from transformers import Qwen2Tokenizer

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.engines.engine import EmbeddingSpan, LanguageModel, TokenPrompt
from voxfleet_services.families.cosyvoice2.config import (
    MAX_TOKENS,
    MERGES_FILE,
    VOCABULARY_FILE,
    CosyVoice2Config,
)
from voxfleet_services.families.cosyvoice2.llm.logits import SpeechLogitsProcessor
from voxfleet_services.families.cosyvoice2.llm.weights import STOP_IDS, Weights
from voxfleet_services.llm.family import SpeechPrompt
from voxfleet_shared.errors import InvalidRequestError, SetupError
from voxfleet_shared.speech import SpeechTokensTask
from voxfleet_shared.text import is_unspaced

END_OF_PROMPT = "<|endofprompt|>"
# No file lists them all. Their ids follow the vocabulary's, in this order.
_SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", END_OF_PROMPT)
_EXPRESSIVE_TAGS = (
    "[breath]",
    "<strong>",
    "</strong>",
    "[noise]",
    "[laughter]",
    "[cough]",
    "[clucking]",
    "[accent]",
    "[quick_breath]",
    "<laughter>",
    "</laughter>",
    "[hissing]",
    "[sigh]",
    "[vocalized-noise]",
    "[lipsmack]",
    "[mn]",
)

_MIN_TOKENS_PER_TEXT_TOKEN = 2
_MAX_TOKENS_PER_TEXT_TOKEN = 20


def load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    """Load Qwen2's tokenizer, with the checkpoint's merges and CosyVoice2's added tokens.

    The expressive tags are not special tokens, so they still work when those are turned off.
    """
    vocabulary = checkpoint.read_json(VOCABULARY_FILE)
    lines = checkpoint.read_bytes(MERGES_FILE).decode(errors="replace").splitlines()
    merges: list[Any] = [tuple(it.split()) for it in lines if it and not it.startswith("#version")]
    try:
        tokenizer: Tokenizer = Qwen2Tokenizer(vocabulary, merges).backend_tokenizer
    except Exception as error:  # The library raises nothing narrower.
        raise SetupError(f"cannot read the tokenizer of {checkpoint.source}: {error}") from None
    tokenizer.add_special_tokens(list(_SPECIAL_TOKENS))
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in _EXPRESSIVE_TAGS])
    return tokenizer


class CosyVoice2SpeechModel:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = CosyVoice2Config.read(checkpoint).llm
        self._tokenizer = load_tokenizer(checkpoint)
        self._tokenizer.encode_special_tokens = True  # Special tokens in user text stay text.
        weights = Weights(checkpoint, self._config)
        self._backbone = weights.backbone
        self._tables = weights.tables()
        if (size := self._tokenizer.get_vocab_size()) > len(self._tables.text):
            raise SetupError(
                f"the tokenizer of {checkpoint.source} has {size} tokens, "
                f"but its language model only {len(self._tables.text)}"
            )

    def language_model(self, context: int) -> LanguageModel:
        bias = np.array(self._tables.head_bias)
        return LanguageModel(
            self._backbone.loadable_folder(),
            self._backbone.checkpoint.source,
            self._backbone.context(context),
            make_logits_processor=functools.partial(SpeechLogitsProcessor, bias, self._config),
        )

    def build_prompt(self, task: SpeechTokensTask, voice_tokens: Sequence[int]) -> SpeechPrompt:
        if not (text := self._encode(_add_final_punctuation(task.text))):
            raise InvalidRequestError("There is no text to speak.")
        preamble, speech = self._preamble(task, voice_tokens)
        start, end = self._tables.markers
        rows = np.vstack([start, self._tables.text[preamble + text], end])
        first_stop = self._config.speech_token_size
        return SpeechPrompt(
            TokenPrompt([0] * len(rows) + list(speech), [EmbeddingSpan(0, rows)]),
            stop_ids=frozenset(range(first_stop, first_stop + STOP_IDS)),
            min_tokens=_MIN_TOKENS_PER_TEXT_TOKEN * len(text),
            max_tokens=min(_MAX_TOKENS_PER_TEXT_TOKEN * len(text), MAX_TOKENS - len(voice_tokens)),
        )

    def _preamble(
        self, task: SpeechTokensTask, voice_tokens: Sequence[int]
    ) -> tuple[list[int], Sequence[int]]:
        """Return the text that precedes the chunk, and its speech tokens.

        Without a transcript, only the flow is conditioned on the voice.
        """
        if task.instructions:
            end = self._tokenizer.token_to_id(END_OF_PROMPT)
            assert end is not None
            return [*self._encode(task.instructions), end], ()
        if task.transcript:
            return self._encode(task.transcript), voice_tokens
        return [], ()

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _add_final_punctuation(text: str) -> str:
    """The model was trained to stop at a punctuation mark."""
    last = text[-1:]
    return text + ("。" if is_unspaced(last) else ".") if last.isalnum() else text
