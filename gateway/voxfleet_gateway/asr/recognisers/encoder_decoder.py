"""Transcribes one window whole, taking more care each time that the result looks wrong."""

import itertools
from collections.abc import Coroutine, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from prometheus_client import Counter
from pydantic import TypeAdapter

from voxfleet_gateway.asr.checkpoint import JobCheckpoint
from voxfleet_gateway.asr.chunking import Window
from voxfleet_gateway.asr.gaps import SHORTEST_GAP_S, Cause, Gap
from voxfleet_gateway.audio.levels import Samples, levelled
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import embedding_of
from voxfleet_gateway.backend.tensor_cache import TensorCache
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.concurrency import all_of
from voxfleet_shared.messages import Priority, Role
from voxfleet_shared.transcription import (
    DecodingOptions,
    Flaw,
    LanguageChanges,
    TranscribeTask,
    WindowText,
)

_FALLBACK_TEMPERATURES = (0.4, 0.8)
_RECOVERED_BYTES = 8
"""Less than this is another way of spelling the same words."""
_BRIEF_S, _AMPLE_S = 1.5, 5.0
_LIKELY, _SURE = 0.5, 0.9
_FLUENT_LOGPROB = -0.5
_REPLY: TypeAdapter[WindowText | LanguageChanges] = TypeAdapter(WindowText | LanguageChanges)
REDONE = Counter("voxfleet_windows_redone", "Windows transcribed again", ["remedy"])


@dataclass(frozen=True)
class Heard:
    window: Window
    result: WindowText

    @property
    def language_is_clear(self) -> bool:
        """A word or two can sound like any language, so the briefer, the surer it must be."""
        needed = np.interp(self.window.speech_seconds, (_BRIEF_S, _AMPLE_S), (_SURE, _LIKELY))
        likely = self.result.language_probability >= needed and not self.result.flaw
        return self.language_is_certain or bool(likely)

    @property
    def language_is_certain(self) -> bool:
        """However poorly the model then writes it."""
        return self.window.speech_seconds >= _AMPLE_S and self.result.language_probability >= _SURE

    @property
    def gap(self) -> Gap | None:
        """What is still wrong with a whole window's text."""
        result, window = self.result, self.window
        if result.flaw is Flaw.RUNAWAY:
            return gap_over(window, Cause.LOOP)
        if result.skipped:
            start, end = (window.start_seconds + each for each in result.skipped)
            return Gap(start, end, Cause.MISSED)
        is_empty = not result.text.strip() and window.speech_seconds >= SHORTEST_GAP_S
        return gap_over(window, Cause.MISSED) if is_empty or result.flaw is Flaw.SPARSE else None


@dataclass(frozen=True)
class Effort:
    """What a window's parts inherit from it, so that hard audio takes bounded time."""

    exact: bool = False
    splits_left: int = 2


_FIRST_EFFORT = Effort()


class WindowTranscriber:
    def __init__(
        self, backend: Backend, model: ServedModel, priority: Priority, memory: JobCheckpoint
    ) -> None:
        self._backend = backend
        self._model = model
        self._stage = model.stage(Role.DECODER)
        self._priority = priority
        self._memory = memory

    async def transcribe(
        self, window: Window, decoding: DecodingOptions, effort: Effort = _FIRST_EFFORT
    ) -> list[Heard]:
        """The window's text, in several parts if it had to be cut again."""
        result = await self._attempt(window, decoding, effort.exact)
        if isinstance(result, WindowText) and result.flaw and result.approximate:
            REDONE.labels("exact").inc()
            effort = replace(effort, exact=True)
            result = await self._attempt(window, decoding, exact=True)
        if isinstance(result, LanguageChanges):
            return await self._by_language(window, result, decoding, effort)
        whole = Heard(window, result)
        parts = _parts_to_retry(whole) if effort.splits_left else []
        if parts:
            effort = replace(effort, splits_left=effort.splits_left - 1)
            heard = await self._in_parts(parts, result.language, decoding, effort)
            if _is_better(heard, whole):
                return heard
            return [whole if any(each.gap for each in heard) else _acquitted(whole)]
        if result.flaw is Flaw.RUNAWAY:
            return [await self._warmer(whole, decoding, effort.exact)]
        return [whole]

    async def steadied(
        self, heard: Heard, language: str | None, decoding: DecodingOptions
    ) -> list[Heard]:
        """In doubt, the speaker has not switched from the `language` around the window."""
        result = heard.result
        fluent = heard.language_is_clear and result.avg_logprob >= _FLUENT_LOGPROB
        if heard.language_is_certain or fluent or language is None or language == result.language:
            return [heard]
        REDONE.labels("language").inc()
        redone = await self.transcribe(heard.window, _only_in(language, decoding))
        worse = all(each.result.avg_logprob < result.avg_logprob for each in redone)
        return [heard] if heard.language_is_clear and worse else redone

    async def _by_language(
        self, window: Window, changes: LanguageChanges, decoding: DecodingOptions, effort: Effort
    ) -> list[Heard]:
        parts = window.split_before(changes.before_phrases)
        heard = await self._in_parts(parts, changes.main_language, decoding, effort)
        languages = {each.result.language for each in heard}
        if len(languages) == 1:  # A false alarm, and the whole window gives better context.
            return await self.transcribe(window, _only_in(languages.pop(), decoding), effort)
        return heard

    async def _in_parts(
        self, parts: list[Window], language: str, decoding: DecodingOptions, effort: Effort
    ) -> list[Heard]:
        REDONE.labels("split").inc()
        heard = await _joined(self.transcribe(part, decoding, effort) for part in parts)
        return await _joined(self.steadied(each, language, decoding) for each in heard)

    async def _warmer(self, heard: Heard, decoding: DecodingOptions, exact: bool) -> Heard:
        for temperature in _FALLBACK_TEMPERATURES:
            if temperature > decoding.temperature:
                REDONE.labels("temperature").inc()
                warmer = _only_in(heard.result.language, decoding)
                warmer = warmer.model_copy(update={"temperature": temperature})
                result = await self._attempt(heard.window, warmer, exact)
                if isinstance(result, WindowText) and not result.flaw:
                    return Heard(heard.window, result)
        return heard

    async def _attempt(
        self, window: Window, decoding: DecodingOptions, exact: bool
    ) -> WindowText | LanguageChanges:
        async def ask() -> WindowText | LanguageChanges:
            samples = audible(window)
            recipe = await embedding_of(self._backend, self._model, samples, exact, whole=False)
            supply = TensorCache(self._backend, [recipe], self._priority)
            return await supply.run(self._stage, task_for(window, recipe.name, decoding), _REPLY)

        question = f"text {self._model.card.weights} {exact} {decoding.model_dump_json()}"
        return await self._memory.once(window, question, _REPLY, ask)


def audible(window: Window) -> Samples:
    return np.ascontiguousarray(levelled(window.samples))


def task_for(window: Window, embeddings: str, decoding: DecodingOptions) -> TranscribeTask:
    phrases = window.phrase_seconds
    return TranscribeTask(
        embeddings=embeddings, seconds=window.seconds, phrases=phrases, decoding=decoding
    )


def gap_over(window: Window, cause: Cause) -> Gap:
    return Gap(window.speech[0][0], window.speech[-1][1], cause)


def _acquitted(heard: Heard) -> Heard:
    """Its parts had no gap and no more words, so it was slow speech that looked like one."""
    return Heard(heard.window, heard.result.model_copy(update={"skipped": None}))


def _parts_to_retry(heard: Heard) -> list[Window]:
    if heard.result.skipped:
        return heard.window.isolating(*heard.result.skipped) or heard.window.halves()
    return heard.window.halves() if heard.result.flaw in (Flaw.RUNAWAY, Flaw.SPARSE) else []


def _is_better(parts: list[Heard], whole: Heard) -> bool:
    """Parts have less context, so they must make up for it with words that were missing."""
    gained = sum(len(part.result.text.encode()) for part in parts) - len(whole.result.text.encode())
    return whole.result.flaw is Flaw.RUNAWAY or gained >= _RECOVERED_BYTES


def _only_in(language: str, decoding: DecodingOptions) -> DecodingOptions:
    return decoding.model_copy(update={"languages": (language,)})


async def _joined(work: Iterable[Coroutine[Any, Any, list[Heard]]]) -> list[Heard]:
    return list(itertools.chain.from_iterable(await all_of(work)))
