"""The recogniser for Whisper's architecture, which decodes each window whole and scores it.

When decoding fails, the fallbacks are tried in this order: encoding without the fast path,
splitting the window, and for repetition in a window that cannot be split, a higher temperature.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from pydantic import TypeAdapter

from voxfleet_gateway.asr.chunking import AudioWindow, VadChunker
from voxfleet_gateway.asr.names import NameSpellings
from voxfleet_gateway.asr.recognisers.base import FALLBACKS, AsrClient
from voxfleet_gateway.asr.transcript import MIN_GAP_S, Gap, GapCause, Hypothesis
from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_shared.concurrency import gather_or_cancel
from voxfleet_shared.transcription import (
    DecodingFailure,
    DecodingOptions,
    LanguageChanges,
    ScoredText,
    spoken_length,
)

_FALLBACK_TEMPERATURES = (0.4, 0.8)
_MAX_SPLITS = 2
"""Limits the depth of splitting, so that hard audio takes bounded time."""
_MIN_RECOVERED_BYTES = 8
"""A smaller gain is only another way of spelling the same words."""
_SHORT_SPEECH_S, _LONG_SPEECH_S = 1.5, 5.0
_LIKELY, _CERTAIN = 0.5, 0.9
_FLUENT_LOGPROB = -0.5
_DECISIVE_LOGPROB_GAIN = 0.5
_REPLY: TypeAdapter[ScoredText | LanguageChanges] = TypeAdapter(ScoredText | LanguageChanges)


class EncoderDecoderRecogniser:
    times_words = True
    takes_embeddings = False
    varies_names = True

    def chunker(self, window_seconds: float, vad: VadOptions | None) -> VadChunker:
        return VadChunker(window_seconds, vad or VadOptions())

    async def transcribe(
        self, client: AsrClient, windows: AsyncIterator[AudioWindow], decoding: DecodingOptions
    ) -> AsyncGenerator[Hypothesis | Gap]:
        decoder = _FallbackDecoder(client, decoding)

        async def decode(window: AudioWindow) -> AsyncIterator[_Attempt]:
            for attempt in await decoder.decode(window):
                yield attempt

        language, names = None, NameSpellings(" ".join([decoding.prompt, *decoding.keywords]))
        async with contextlib.aclosing(client.map_windows(decode, windows)) as attempts:
            async for attempt in attempts:
                if attempt.language_is_likely and attempt.result.text.strip():
                    language = attempt.result.language
                for final in await decoder.recheck_language(attempt, language):
                    yield replace(final, result=names.respell(final.result))
                    if gap := final.gap():
                        yield gap
                    if decoding.languages and final.result.other_language:
                        yield Gap.over(final.window, GapCause.OTHER_LANGUAGE)


@dataclass(frozen=True)
class _Attempt(Hypothesis):
    result: ScoredText

    @property
    def language_is_likely(self) -> bool:
        """A word or two can sound like any language, so short speech needs more confidence."""
        seconds, result = self.window.speech_seconds, self.result
        needed = np.interp(seconds, (_SHORT_SPEECH_S, _LONG_SPEECH_S), (_CERTAIN, _LIKELY))
        likely = result.language_probability >= needed and not result.failure
        return self.language_is_certain or bool(likely)

    @property
    def language_is_certain(self) -> bool:
        """This holds however poorly the model then transcribes the language."""
        is_long = self.window.speech_seconds >= _LONG_SPEECH_S
        return is_long and self.result.language_probability >= _CERTAIN

    def gap(self) -> Gap | None:
        result, window = self.result, self.window
        if result.failure is DecodingFailure.REPETITION:
            return Gap.over(window, GapCause.REPETITION)
        if result.skipped:
            start, end = (window.start_seconds + each for each in result.skipped)
            return Gap(start, end, GapCause.MISSED)
        is_empty = not result.text.strip() and window.speech_seconds >= MIN_GAP_S
        is_sparse = result.failure is DecodingFailure.SPARSE
        return Gap.over(window, GapCause.MISSED) if is_empty or is_sparse else None

    def parts_to_retry(self) -> list[AudioWindow]:
        if self.result.skipped:
            return self.window.split_around(*self.result.skipped) or self.window.halves()
        failed = self.result.failure in (DecodingFailure.REPETITION, DecodingFailure.SPARSE)
        return self.window.halves() if failed else []


@dataclass(frozen=True)
class _FallbackDecoder:
    """The parts of a split window inherit its options and limits."""

    client: AsrClient
    decoding: DecodingOptions
    exact: bool = False
    splits_left: int = _MAX_SPLITS

    async def decode(self, window: AudioWindow) -> list[_Attempt]:
        """Return the window's text, in several parts if it had to be split."""
        result = await self.client.decode(window, self.decoding, _REPLY, self.exact)
        if isinstance(result, LanguageChanges):
            return await self._split_by_language(window, result)
        if result.failure and result.approximate and not self.exact:
            FALLBACKS.labels("exact").inc()
            return await replace(self, exact=True).decode(window)
        whole = _Attempt(window, result)
        repeats = result.failure is DecodingFailure.REPETITION
        if not (self.splits_left and (windows := whole.parts_to_retry())):
            return [await self._temperature_fallback(whole) if repeats else whole]
        decoder = replace(self, splits_left=self.splits_left - 1)
        parts = await decoder._decode_parts(windows, result.language)
        # Parts have less context, so they must make up for it with words that were missing.
        gained = sum(spoken_length(each.result.text) for each in parts) - spoken_length(result.text)
        if repeats or gained >= _MIN_RECOVERED_BYTES:
            return parts
        if any(part.gap() for part in parts):
            return [whole]
        # The parts found no gap and no more words, so what looked skipped was only slow speech.
        return [_Attempt(window, result.model_copy(update={"skipped": None}))]

    async def recheck_language(self, attempt: _Attempt, language: str | None) -> list[_Attempt]:
        """In doubt, assume that the speaker kept to the `language` around the window."""
        result = attempt.result
        fluent = attempt.language_is_likely and result.avg_logprob >= _FLUENT_LOGPROB
        if attempt.language_is_certain or fluent or language is None or language == result.language:
            return [attempt]
        FALLBACKS.labels("language").inc()
        redone = await _FallbackDecoder(self.client, self._only_in(language)).decode(attempt.window)
        gain = result.avg_logprob - max(each.result.avg_logprob for each in redone)
        can_judge = attempt.window.speech_seconds >= _SHORT_SPEECH_S and not result.failure
        is_better = attempt.language_is_likely and gain > 0
        return [attempt] if is_better or (can_judge and gain > _DECISIVE_LOGPROB_GAIN) else redone

    async def _split_by_language(
        self, window: AudioWindow, changes: LanguageChanges
    ) -> list[_Attempt]:
        windows = window.split_before(changes.before_phrases)
        parts = await self._decode_parts(windows, changes.main_language)
        languages = {part.result.language for part in parts}
        if len(languages) == 1:  # A false alarm, and the whole window gives better context.
            return await replace(self, decoding=self._only_in(languages.pop())).decode(window)
        return parts

    async def _decode_parts(self, windows: list[AudioWindow], language: str) -> list[_Attempt]:
        FALLBACKS.labels("split").inc()
        parts = chain(*await gather_or_cancel(map(self.decode, windows)))
        rechecked = await gather_or_cancel(self.recheck_language(part, language) for part in parts)
        return list(chain(*rechecked))

    async def _temperature_fallback(self, attempt: _Attempt) -> _Attempt:
        for temperature in _FALLBACK_TEMPERATURES:
            if temperature > self.decoding.temperature:
                FALLBACKS.labels("temperature").inc()
                decoding = self._only_in(attempt.result.language)
                decoding = decoding.model_copy(update={"temperature": temperature})
                result = await self.client.decode(attempt.window, decoding, _REPLY, self.exact)
                if isinstance(result, ScoredText) and not result.failure:
                    return _Attempt(attempt.window, result)
        return attempt

    def _only_in(self, language: str) -> DecodingOptions:
        return self.decoding.model_copy(update={"languages": (language,)})
