"""Whisper's decoder stage: encoder states in, one window's text out.

Text is always decoded without timestamp tokens, and times come from a separate alignment. So the
words are the same in every format.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper import failures
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.conversion import convert_decoder
from voxfleet_services.families.whisper.decoders.decoder import Decoder, DecodingResult
from voxfleet_services.families.whisper.decoders.pytorch import TorchDecoder
from voxfleet_services.families.whisper.language import DetectedLanguage, detect_language
from voxfleet_services.families.whisper.timing import group_into_words
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_services.family import AsrDecoderResult, EncodedWindow
from voxfleet_services.nn.cpu_kernels import has_int8
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import TokenLogprob
from voxfleet_shared.transcription import (
    LanguageChanges,
    ScoredText,
    TranscribeTask,
    Word,
    compression_ratio,
)

_MIN_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False)
class _DecodingTask:
    task: TranscribeTask
    window: Any
    """The encoder states, in the decoder's own form."""
    approximate: bool
    detection: DetectedLanguage
    previous_text: list[int]
    sot_sequence: list[int]
    max_tokens: int
    """As many as the decoder has positions for."""
    budget: int
    """As many as are generated at first."""


class WhisperTranscriber:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._config = WhisperConfig.read(checkpoint)
        self._tokenizer = WhisperTokenizer(checkpoint, self._config)
        self._decoder = self._load_decoder(checkpoint, runtime)
        self._no_timestamps = self._tokenizer.special_token("notimestamps")
        self.batch_size = runtime.batch_size or (4 if runtime.on_cpu else 16)
        self.variant = self._decoder.variant

    def _load_decoder(self, checkpoint: Checkpoint, runtime: Runtime) -> Decoder[Any]:
        """PyTorch's int8 kernels are for x86, so other processors use CTranslate2's."""
        if runtime.on_cpu and has_int8() and runtime.dtype in ("auto", "int8", "float32"):
            return TorchDecoder(checkpoint, self._config, self._tokenizer, runtime)
        from voxfleet_services.families.whisper.decoders.ct2 import CTranslate2Decoder

        return CTranslate2Decoder(convert_decoder(checkpoint), self._tokenizer, runtime)

    def warm_up(self) -> None:
        states = np.zeros((self._config.max_source_positions, self._config.d_model), np.float32)
        task = TranscribeTask(embeddings="", seconds=0)
        self.transcribe([EncodedWindow(task, {"states": states})])

    def transcribe(self, windows: Sequence[EncodedWindow]) -> list[AsrDecoderResult]:
        items = [self._prepare(window) for window in windows]
        texts: dict[_DecodingTask, ScoredText] = {}
        batches: dict[tuple[int, float], list[_DecodingTask]] = defaultdict(list)
        for item in items:
            if not item.detection.changes:
                batches[len(item.previous_text), item.task.decoding.temperature].append(item)
        for group in batches.values():
            texts |= zip(group, map(self._finish, group, self._generate(group)), strict=True)
        return [
            texts.get(item)
            or LanguageChanges(
                before_phrases=item.detection.changes, main_language=item.detection.language
            )
            for item in items
        ]

    def _prepare(self, window: EncodedWindow) -> _DecodingTask:
        task, repeats = window.task, window.embeddings.get("repeats")
        previous_text = self._tokenizer.previous_text(task.decoding)
        states = window.embeddings["states"].astype(np.float32, copy=False)
        if not np.isfinite(states).all():
            raise TaskFailedError("The encoder's output is not finite; try another dtype for it.")
        approximate = repeats is not None
        repeats = np.ones(len(states), int) if repeats is None else repeats
        loaded = self._decoder.load_states(states, repeats)
        known, length = self._tokenizer.languages, self._config.max_source_positions
        detection = detect_language(self._decoder, loaded, task, known, length)
        sot_sequence = self._tokenizer.sot_sequence(task.decoding, detection.language)
        # Alignment needs two more positions, for <|notimestamps|> and <|endoftext|>.
        max_tokens = self._config.max_target_positions - len(previous_text) - len(sot_sequence) - 2
        budget = min(max_tokens, failures.token_budget(task.seconds))
        return _DecodingTask(
            task, loaded, approximate, detection, previous_text, sot_sequence, max_tokens, budget
        )

    def _generate(self, items: Sequence[_DecodingTask]) -> list[DecodingResult]:
        return self._decoder.generate(
            [item.window for item in items],
            [[*item.previous_text, *item.sot_sequence, self._no_timestamps] for item in items],
            max(item.budget for item in items),
            items[0].task.decoding.temperature,
        )

    def _finish(self, item: _DecodingTask, result: DecodingResult) -> ScoredText:
        so_far = result.tokens[: item.budget]
        ran_out = len(so_far) == item.budget < item.max_tokens
        if ran_out and failures.trim_repetition(so_far) == so_far:
            item = replace(item, budget=item.max_tokens)
            [result] = self._generate([item])
        generated = [] if failures.is_silent(result) else result.tokens[: item.budget]
        tokens = [token for token in generated if token < self._tokenizer.eot]
        text = self._tokenizer.to_bytes(tokens).decode(errors="ignore")
        failure = failures.find_failure(text, result, item.budget, item.task)
        if len(generated) == item.budget:
            tokens = failures.trim_repetition(tokens)
            text = self._tokenizer.to_bytes(tokens).decode(errors="ignore")
        decoding, has_text = item.task.decoding, bool(text.strip())
        # Checked whether or not times are wanted, or the text would depend on the format.
        checked = has_text and failures.could_skip(item.task)
        words = self._words(item, tokens) if checked or (has_text and decoding.with_words) else []
        return ScoredText(
            text=text,
            language=item.detection.language,
            language_probability=item.detection.probability,
            words=tuple(words) if decoding.with_words else (),
            logprobs=self._logprobs(item, tokens) if has_text and decoding.with_logprobs else (),
            temperature=decoding.temperature,
            avg_logprob=result.avg_logprob,
            compression_ratio=compression_ratio(text),
            no_speech_prob=result.no_speech_prob,
            failure=failure,
            skipped=failures.find_skipped(words, item.task) if checked else None,
            approximate=item.approximate,
        )

    def _words(self, item: _DecodingTask, tokens: list[int]) -> list[Word]:
        # Without the previous text, which has no audio and would only blur the times.
        boundaries = self._decoder.align(item.window, item.sot_sequence, tokens, item.task.seconds)
        return group_into_words(tokens, self._token_bytes(tokens), boundaries)

    def _logprobs(self, item: _DecodingTask, tokens: list[int]) -> tuple[TokenLogprob, ...]:
        prefix = item.previous_text + item.sot_sequence
        probabilities = self._decoder.score(item.window, prefix, tokens)
        return tuple(
            TokenLogprob(
                token=data.decode(errors="replace"),
                bytes=tuple(data),
                logprob=math.log(max(probability, _MIN_PROBABILITY)),
            )
            for data, probability in zip(self._token_bytes(tokens), probabilities, strict=True)
        )

    def _token_bytes(self, tokens: list[int]) -> list[bytes]:
        return [self._tokenizer.to_bytes([token]) for token in tokens]
