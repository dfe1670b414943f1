"""Whisper's decoder stage: encoder states in, one window's text out.

Text is always decoded without timestamp tokens, and times come from a separate alignment. So the
words are the same in every format.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper import failures
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.cpu import CpuDecoder
from voxfleet_services.families.whisper.decoders.decoder import Decoder, DecodingResult
from voxfleet_services.families.whisper.int8 import load_int8_decoder
from voxfleet_services.families.whisper.language import DetectedLanguage, detect_language
from voxfleet_services.families.whisper.prompting import merge_prompted, unheard_words
from voxfleet_services.families.whisper.timing import group_into_words
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_services.family import AsrDecoderResult, EncodedWindow
from voxfleet_services.nn.onnx_model import uses_int8
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import TokenLogprob
from voxfleet_shared.transcription import (
    DecodingOptions,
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
    previous_text: list[int] = field(default_factory=list)
    sot_sequence: list[int] = field(default_factory=list)
    max_tokens: int = 0
    """As many as the decoder has positions for."""
    budget: int = 0
    """As many as are generated at first."""


@dataclass(frozen=True)
class _Candidate:
    item: _DecodingTask
    result: DecodingResult
    tokens: list[int]
    """The result's text tokens."""
    repeats: bool


class WhisperTranscriber:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._config = WhisperConfig.read(checkpoint)
        self._tokenizer = WhisperTokenizer(checkpoint, self._config)
        self._decoder = self._load_decoder(checkpoint, runtime)
        self._no_timestamps = self._tokenizer.special_token("notimestamps")
        self.batch_size = runtime.batch_size or (4 if runtime.on_cpu else 16)
        self.variant = self._decoder.variant

    def _load_decoder(self, checkpoint: Checkpoint, runtime: Runtime) -> Decoder[Any]:
        if not runtime.on_cpu:
            from voxfleet_services.families.whisper.decoders.conversion import convert_decoder
            from voxfleet_services.families.whisper.decoders.ct2 import CTranslate2Decoder

            return CTranslate2Decoder(convert_decoder(checkpoint), self._tokenizer, runtime)
        if uses_int8(runtime):
            networks = load_int8_decoder(checkpoint, runtime)
        elif runtime.dtype == "float32":
            from voxfleet_services.families.whisper.pytorch import load_float32_decoder

            networks = load_float32_decoder(checkpoint, runtime)
        else:
            raise SetupError(
                f"Whisper's decoder cannot use {runtime.dtype} on cpu; choose float32 or int8, "
                "or set dtype for the encoder's role alone"
            )
        return CpuDecoder(networks, self._config, self._tokenizer)

    def warm_up(self) -> None:
        states = np.zeros((self._config.max_source_positions, self._config.d_model), np.float32)
        task = TranscribeTask(embeddings="", seconds=0)
        self.transcribe([EncodedWindow(task, {"states": states})])

    def transcribe(self, windows: Sequence[EncodedWindow]) -> list[AsrDecoderResult]:
        prompts = [self._tokenizer.previous_text(window.task.decoding) for window in windows]
        items = dict(enumerate(map(self._prepare, windows)))
        best = self._decode({n: item for n, item in items.items() if not item.detection.changes})
        in_doubt = {n: items[n] for n in best if items[n].detection.may_be_english}
        in_english = {n: self._conditioned(item, "en", []) for n, item in in_doubt.items()}
        for n, english in self._decode(in_english).items():
            best[n] = self._choose_language(best[n], english)
        best |= self._apply_prompts(best, prompts)
        return [
            self._finish(best[n].item, best[n].result)
            if n in best
            else LanguageChanges(
                before_phrases=item.detection.changes, main_language=item.detection.language
            )
            for n, item in items.items()
        ]

    def _prepare(self, window: EncodedWindow) -> _DecodingTask:
        """The task of decoding a window without its prompt."""
        task, repeats = window.task, window.embeddings.get("repeats")
        states = window.finite_states()
        approximate = repeats is not None
        repeats = np.ones(len(states), int) if repeats is None else repeats
        loaded = self._decoder.load_states(states, repeats)
        known, length = self._tokenizer.languages, self._config.max_source_positions
        detection = detect_language(self._decoder, loaded, task, known, length)
        item = _DecodingTask(task, loaded, approximate, detection)
        return self._conditioned(item, detection.language, [])

    def _conditioned(self, item: _DecodingTask, language: str, prompt: list[int]) -> _DecodingTask:
        sot_sequence = self._tokenizer.sot_sequence(item.task.decoding, language)
        # Alignment needs two more positions, for <|notimestamps|> and <|endoftext|>.
        room = self._config.max_target_positions - len(prompt) - len(sot_sequence) - 2
        budget = min(room, failures.token_budget(item.task.seconds))
        return replace(
            item, previous_text=prompt, sot_sequence=sot_sequence, max_tokens=room, budget=budget
        )

    def _decode(self, items: dict[int, _DecodingTask]) -> dict[int, _Candidate]:
        batches: dict[tuple[int, float], list[int]] = defaultdict(list)
        for n, item in items.items():
            batches[len(item.previous_text), item.task.decoding.temperature].append(n)
        return {
            n: self._complete(items[n], result)
            for batch in batches.values()
            for n, result in zip(batch, self._generate([items[n] for n in batch]), strict=True)
        }

    def _generate(self, items: Sequence[_DecodingTask]) -> list[DecodingResult]:
        return self._decoder.generate(
            [item.window for item in items],
            [[*item.previous_text, *item.sot_sequence, self._no_timestamps] for item in items],
            max(item.budget for item in items),
            items[0].task.decoding.temperature,
        )

    def _complete(self, item: _DecodingTask, result: DecodingResult) -> _Candidate:
        """Decode again with more room, if the text ran out of tokens without repeating itself."""
        so_far = result.tokens[: item.budget]
        ran_out = len(so_far) == item.budget < item.max_tokens
        if ran_out and failures.trim_repetition(so_far) == so_far:
            item = replace(item, budget=item.max_tokens)
            [result] = self._generate([item])
        tokens = [token for token in result.tokens[: item.budget] if token < self._tokenizer.eot]
        text = self._text(tokens)
        return _Candidate(item, result, tokens, failures.repeats(text, result, item.budget))

    def _choose_language(self, detected: _Candidate, english: _Candidate) -> _Candidate:
        scores = (None if it.repeats else it.result.avg_logprob for it in (detected, english))
        found = detected.item.detection.as_english(*scores)
        return replace(english, item=replace(english.item, detection=found)) if found else detected

    def _apply_prompts(
        self, plain: dict[int, _Candidate], prompts: Sequence[list[int]]
    ) -> dict[int, _Candidate]:
        def decode(prompts: dict[int, list[int]]) -> dict[int, _Candidate]:
            items = {n: plain[n].item for n, prompt in prompts.items() if prompt}
            return self._decode(
                {
                    n: self._conditioned(it, it.detection.language, prompts[n])
                    for n, it in items.items()
                }
            )

        audible = {n: prompts[n] for n in plain if not failures.is_silent(plain[n].result)}
        merged, reduced = {}, {}
        for n, prompted in decode(audible).items():
            merged[n] = self._merge(plain[n], prompted)
            if merged[n] is not prompted:  # The words that were restored have yet to be respelt.
                words = unheard_words(self._text(merged[n].tokens), self._text(prompts[n][1:]))
                reduced[n] = self._tokenizer.previous_text(DecodingOptions(prompt=words))
        return merged | {n: self._merge(merged[n], again) for n, again in decode(reduced).items()}

    def _merge(self, plain: _Candidate, prompted: _Candidate) -> _Candidate:
        if prompted.repeats or failures.is_silent(prompted.result):
            return plain
        if plain.repeats:
            return prompted
        heard, written = (
            group_into_words(tokens, self._token_bytes(tokens), range(len(tokens) + 1))
            for tokens in (plain.tokens, prompted.tokens)
        )
        prompt = self._text(prompted.item.previous_text[1:])
        tokens = [token for word in merge_prompted(heard, written, prompt) for token in word.tokens]
        if tokens == prompted.tokens:
            return prompted
        if len(tokens) >= plain.item.max_tokens:
            return plain
        item = replace(plain.item, budget=plain.item.max_tokens)
        return _Candidate(
            item, replace(plain.result, tokens=tokens, probabilities=()), tokens, repeats=False
        )

    def _finish(self, item: _DecodingTask, result: DecodingResult) -> ScoredText:
        generated = [] if failures.is_silent(result) else result.tokens[: item.budget]
        tokens = [token for token in generated if token < self._tokenizer.eot]
        text = self._text(tokens)
        failure = failures.find_failure(text, result, item.budget, item.task)
        if len(generated) == item.budget:
            tokens = failures.trim_repetition(tokens)
            text = self._text(tokens)
        decoding, has_text = item.task.decoding, bool(text.strip())
        # Checked whether or not times are wanted, or the text would depend on the format.
        checked = has_text and failures.could_skip(item.task)
        is_aligned = checked or (has_text and decoding.with_words)
        words = self._words(item, tokens, result) if is_aligned else []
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
            other_language=item.detection.is_contradicted,
            dropped_keywords=len(decoding.keywords) - len(self._tokenizer.kept_keywords(decoding)),
        )

    def _words(self, item: _DecodingTask, tokens: list[int], result: DecodingResult) -> list[Word]:
        # Without the previous text, which has no audio and would only blur the times.
        boundaries = self._decoder.align(item.window, item.sot_sequence, tokens, item.task.seconds)
        probabilities = result.probabilities if tokens == result.tokens else ()
        return group_into_words(tokens, self._token_bytes(tokens), boundaries, probabilities)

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

    def _text(self, tokens: list[int]) -> str:
        return self._tokenizer.to_bytes(tokens).decode(errors="ignore")

    def _token_bytes(self, tokens: list[int]) -> list[bytes]:
        return [self._tokenizer.to_bytes([token]) for token in tokens]
