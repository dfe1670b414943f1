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
from voxfleet_services.families.whisper import guard
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.choice import load_decoder
from voxfleet_services.families.whisper.decoders.decoder import Generation
from voxfleet_services.families.whisper.language import Detection, LanguageDetector
from voxfleet_services.families.whisper.prompt import Prompter
from voxfleet_services.families.whisper.vocabulary import Vocabulary
from voxfleet_services.families.whisper.words import timed_words
from voxfleet_services.family import EncodedWindow, Transcribed
from voxfleet_services.runtime import Runtime
from voxfleet_services.texts import compression_ratio
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import TokenLogprob
from voxfleet_shared.transcription import LanguageChanges, TranscribeTask, WindowText, Word

_LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False)
class _Job:
    task: TranscribeTask
    window: Any
    """As the decoder has read it."""
    approximate: bool
    detection: Detection
    context: list[int]
    instruction: list[int]
    room: int
    budget: int


class WhisperTranscriber:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._config = WhisperConfig.read(checkpoint)
        self._vocabulary = Vocabulary(checkpoint, self._config)
        self._decoder = load_decoder(checkpoint, self._config, self._vocabulary, runtime)
        positions = self._config.max_source_positions
        self._detector = LanguageDetector(self._decoder, self._vocabulary, positions)
        self._prompter = Prompter(self._config, self._vocabulary)
        self._no_timestamps = self._vocabulary.control("notimestamps")
        self.batch_size = runtime.batch_size or (4 if runtime.on_cpu else 16)
        self.variant = self._decoder.variant

    def warm_up(self) -> None:
        states = np.zeros((self._config.max_source_positions, self._config.d_model), np.float32)
        task = TranscribeTask(embeddings="", seconds=0)
        self.transcribe([EncodedWindow(task, {"states": states})])

    def transcribe(self, windows: Sequence[EncodedWindow]) -> list[Transcribed]:
        jobs = [self._prepare(window) for window in windows]
        texts: dict[_Job, WindowText] = {}
        alike: dict[tuple[int, float], list[_Job]] = defaultdict(list)
        for job in jobs:
            if not job.detection.changes:
                alike[len(job.context), job.task.decoding.temperature].append(job)
        for group in alike.values():
            texts |= zip(group, map(self._write, group, self._generate(group)), strict=True)
        return [
            texts.get(job)
            or LanguageChanges(
                before_phrases=job.detection.changes, main_language=job.detection.language
            )
            for job in jobs
        ]

    def _prepare(self, window: EncodedWindow) -> _Job:
        task, repeats = window.task, window.embeddings.get("repeats")
        context = self._prompter.context(task.decoding)
        states = window.embeddings["states"].astype(np.float32, copy=False)
        if not np.isfinite(states).all():
            raise TaskFailedError("The encoder's output is not finite; try another dtype for it.")
        read = self._decoder.read(states, np.ones(len(states), int) if repeats is None else repeats)
        detection = self._detector.detect(read, task)
        instruction = self._prompter.instruction(task.decoding, detection.language)
        # Alignment needs two more places: for turning timestamps off, and for the end.
        room = self._config.max_target_positions - len(context) - len(instruction) - 2
        budget = min(room, guard.token_budget(task.seconds))
        return _Job(task, read, repeats is not None, detection, context, instruction, room, budget)

    def _generate(self, jobs: Sequence[_Job]) -> list[Generation]:
        return self._decoder.generate(
            [job.window for job in jobs],
            [[*job.context, *job.instruction, self._no_timestamps] for job in jobs],
            max(job.budget for job in jobs),
            jobs[0].task.decoding.temperature,
        )

    def _write(self, job: _Job, generation: Generation) -> WindowText:
        so_far = generation.tokens[: job.budget]
        if len(so_far) == job.budget < job.room and guard.without_loop(so_far) == so_far:
            job = replace(job, budget=job.room)
            [generation] = self._generate([job])
        written = [] if guard.is_silent(generation) else generation.tokens[: job.budget]
        tokens = [token for token in written if token < self._vocabulary.end]
        text = self._vocabulary.to_bytes(tokens).decode(errors="ignore")
        flaw = guard.find_flaw(text, generation, job.budget, job.task)
        if len(written) == job.budget:
            tokens = guard.without_loop(tokens)
            text = self._vocabulary.to_bytes(tokens).decode(errors="ignore")
        decoding, spoke = job.task.decoding, bool(text.strip())
        # Checked whether or not times are wanted, or the text would depend on the format.
        checked = spoke and guard.could_skip(job.task)
        words = self._words(job, tokens) if checked or (spoke and decoding.with_words) else []
        return WindowText(
            text=text,
            language=job.detection.language,
            language_probability=job.detection.probability,
            words=tuple(words) if decoding.with_words else (),
            logprobs=self._logprobs(job, tokens) if spoke and decoding.with_logprobs else (),
            temperature=decoding.temperature,
            avg_logprob=generation.avg_logprob,
            compression_ratio=compression_ratio(text),
            no_speech_prob=generation.no_speech_prob,
            flaw=flaw,
            skipped=guard.find_skipped(words, job.task) if checked else None,
            approximate=job.approximate,
        )

    def _words(self, job: _Job, tokens: list[int]) -> list[Word]:
        # Without the context, which has no audio and would only blur the times.
        boundaries = self._decoder.align(job.window, job.instruction, tokens, job.task.seconds)
        return timed_words(tokens, self._spellings(tokens), boundaries)

    def _logprobs(self, job: _Job, tokens: list[int]) -> tuple[TokenLogprob, ...]:
        probabilities = self._decoder.score(job.window, job.context + job.instruction, tokens)
        return tuple(
            TokenLogprob(
                token=spelling.decode(errors="replace"),
                bytes=tuple(spelling),
                logprob=math.log(max(probability, _LEAST_PROBABILITY)),
            )
            for spelling, probability in zip(self._spellings(tokens), probabilities, strict=True)
        )

    def _spellings(self, tokens: list[int]) -> list[bytes]:
        return [self._vocabulary.to_bytes([token]) for token in tokens]
