"""Writes a line's prompt: start, preamble, text, task and then any speech to go on from."""

import functools
from collections.abc import Sequence

import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.engines.engine import LanguageModel, Prompt, Span
from voxfleet_services.families.cosyvoice2.config import MAX_TOKENS, CosyVoice2Config
from voxfleet_services.families.cosyvoice2.language.logits import SpeechLogits
from voxfleet_services.families.cosyvoice2.language.tokenizer import END_OF_PROMPT, load_tokenizer
from voxfleet_services.families.cosyvoice2.language.weights import STOP_IDS, Weights
from voxfleet_services.llm.speech import Line
from voxfleet_shared.errors import InvalidRequestError, SetupError
from voxfleet_shared.scripts import is_unspaced
from voxfleet_shared.speech import SpeechTokensTask

_LEAST_PER_TEXT_TOKEN = 2
_MOST_PER_TEXT_TOKEN = 20


class CosyVoice2SpeechModel:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._config = CosyVoice2Config.read(checkpoint).llm
        self._tokenizer = load_tokenizer(checkpoint)
        self._tokenizer.encode_special_tokens = True  # A control token that is typed stays text.
        weights = Weights(checkpoint, self._config)
        self._backbone = weights.backbone
        self._tables = weights.tables()
        if (size := self._tokenizer.get_vocab_size()) > len(self._tables.text):
            raise SetupError(
                f"the tokenizer of {checkpoint.source} has {size} tokens, "
                f"but its language model only {len(self._tables.text)}"
            )

    def loadable(self, context: int) -> LanguageModel:
        bias = np.array(self._tables.head_bias)
        return LanguageModel(
            self._backbone.loadable_folder(),
            self._backbone.checkpoint.source,
            self._backbone.context(context),
            make_logits_function=functools.partial(SpeechLogits, bias, self._config),
        )

    def line(self, task: SpeechTokensTask, voice_tokens: Sequence[int]) -> Line:
        if not (text := self._encode(_with_stop(task.text))):
            raise InvalidRequestError("There is no text to speak.")
        preamble, speech = self._preamble(task, voice_tokens)
        start, end = self._tables.markers
        rows = np.vstack([start, self._tables.text[preamble + text], end])
        first_stop = self._config.speech_token_size
        return Line(
            Prompt([0] * len(rows) + list(speech), [Span(0, rows)]),
            stop_ids=frozenset(range(first_stop, first_stop + STOP_IDS)),
            min_tokens=_LEAST_PER_TEXT_TOKEN * len(text),
            max_tokens=min(_MOST_PER_TEXT_TOKEN * len(text), MAX_TOKENS - len(voice_tokens)),
        )

    def _preamble(
        self, task: SpeechTokensTask, voice_tokens: Sequence[int]
    ) -> tuple[list[int], Sequence[int]]:
        """The text before the line, and its speech. Without any, only the flow hears the voice."""
        if task.instructions:
            end = self._tokenizer.token_to_id(END_OF_PROMPT)
            assert end is not None
            return [*self._encode(task.instructions), end], ()
        if task.transcript:
            return self._encode(task.transcript), voice_tokens
        return [], ()

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _with_stop(text: str) -> str:
    """The model learnt to end its speech at a mark."""
    last = text[-1:]
    return text + ("。" if is_unspaced(last) else ".") if last.isalnum() else text
