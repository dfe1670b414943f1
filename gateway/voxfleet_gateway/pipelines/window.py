"""Transcribes one window, taking more care each time that the result looks wrong."""

import itertools
from collections.abc import Coroutine, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from prometheus_client import Counter
from pydantic import TypeAdapter

from voxfleet_gateway.audio.levels import levelled
from voxfleet_gateway.audio.windows import Window
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.embeddings import Embedder
from voxfleet_shared.concurrency import all_of
from voxfleet_shared.messages import (
    Decoding,
    Flaw,
    LanguageChanges,
    Priority,
    Role,
    TranscribeTask,
    WindowText,
)

_FALLBACK_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
_BRIEF_TO_AMPLE_S, _CERTAINTY_NEEDED = (1.5, 5.0), (0.9, 0.5)
_REPLY: TypeAdapter[WindowText | LanguageChanges] = TypeAdapter(WindowText | LanguageChanges)
_REDONE = Counter("voxfleet_windows_redone", "Windows transcribed again", ["remedy"])


@dataclass(frozen=True)
class Heard:
    window: Window
    result: WindowText

    @property
    def language_is_clear(self) -> bool:
        """A word or two can sound like any language, so the briefer, the surer it must be."""
        speech_s = sum(end - start for start, end in self.window.phrase_seconds)
        needed = np.interp(speech_s, _BRIEF_TO_AMPLE_S, _CERTAINTY_NEEDED)
        return bool(self.result.language_probability >= needed)

    def language_given(self, around: str) -> str:
        return self.result.language if self.language_is_clear else around


class WindowTranscriber:
    def __init__(self, backend: Backend, model: Model, priority: Priority) -> None:
        self._dispatcher = backend.dispatcher
        self._embedder = Embedder(backend, model, priority)
        self._stage = model.stage(Role.DECODER)
        self._priority = priority

    async def transcribe(self, window: Window, decoding: Decoding) -> list[Heard]:
        """The window's text, in several parts if it had to be cut again."""
        result = await self._attempt(window, decoding, exact=False)
        if exact := isinstance(result, WindowText) and bool(result.flaw) and result.approximate:
            _REDONE.labels("exact").inc()
            result = await self._attempt(window, decoding, exact=True)
        if isinstance(result, LanguageChanges):
            return await self._by_language(window, result, decoding)
        if result.flaw in (Flaw.RUNAWAY, Flaw.SPARSE) and (halves := window.halves()):
            return await self._in_parts(halves, decoding)
        if result.flaw is Flaw.RUNAWAY:
            result = await self._warmer(window, decoding, exact) or result
        return [Heard(window, result)]

    async def steadied(self, heard: Heard, language: str | None, decoding: Decoding) -> list[Heard]:
        """In doubt, the speaker has not switched from the `language` around the window."""
        if language is None or heard.language_given(language) == heard.result.language:
            return [heard]
        _REDONE.labels("language").inc()
        return await self.transcribe(heard.window, _only_in(language, decoding))

    async def _by_language(
        self, window: Window, changes: LanguageChanges, decoding: Decoding
    ) -> list[Heard]:
        parts = await self._in_parts(window.split_before(changes.before_phrases), decoding)
        languages = {part.language_given(changes.main_language) for part in parts}
        if len(languages) == 1:  # A false alarm, and the whole window gives better context.
            return await self.transcribe(window, _only_in(languages.pop(), decoding))
        return await _joined(self.steadied(p, changes.main_language, decoding) for p in parts)

    async def _in_parts(self, parts: list[Window], decoding: Decoding) -> list[Heard]:
        _REDONE.labels("split").inc()
        return await _joined(self.transcribe(part, decoding) for part in parts)

    async def _warmer(self, window: Window, decoding: Decoding, exact: bool) -> WindowText | None:
        for temperature in _FALLBACK_TEMPERATURES:
            if temperature > decoding.temperature:
                _REDONE.labels("temperature").inc()
                warmer = decoding.model_copy(update={"temperature": temperature})
                result = await self._attempt(window, warmer, exact)
                if isinstance(result, WindowText) and not result.flaw:
                    return result
        return None

    async def _attempt(
        self, window: Window, decoding: Decoding, exact: bool
    ) -> WindowText | LanguageChanges:
        async def decode(embeddings: str) -> WindowText | LanguageChanges:
            task = TranscribeTask(
                embeddings=embeddings,
                seconds=window.seconds,
                phrases=window.phrase_seconds,
                decoding=decoding,
            )
            return await self._dispatcher.run(self._stage, task, _REPLY, self._priority)

        samples = np.ascontiguousarray(levelled(window.samples))
        return await self._embedder.use(samples, exact, decode)


def _only_in(language: str, decoding: Decoding) -> Decoding:
    return decoding.model_copy(update={"languages": (language,)})


async def _joined(work: Iterable[Coroutine[Any, Any, list[Heard]]]) -> list[Heard]:
    return list(itertools.chain.from_iterable(await all_of(work)))
