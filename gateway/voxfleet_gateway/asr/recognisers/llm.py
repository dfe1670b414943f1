"""The recogniser for a prompted language model, which streams a window segment by segment.

A segment that has been released is never redone. So speech that the model skips is transcribed
separately before the next segment goes out, and from a failed segment on, everything is held back.
"""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import chain

from pydantic import TypeAdapter

from voxfleet_gateway.asr.chunking import AudioWindow, ContiguousChunker, VadChunker
from voxfleet_gateway.asr.recognisers.base import FALLBACKS, AsrClient
from voxfleet_gateway.asr.transcript import MIN_GAP_S, Gap, GapCause, Hypothesis
from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_shared.concurrency import gather_or_cancel
from voxfleet_shared.transcription import (
    COMPRESSION_RATIO_THRESHOLD,
    DecodingOptions,
    SegmentsDelta,
    TimedSegment,
    is_sparse,
)

_DELTA = TypeAdapter(SegmentsDelta)
_MAX_RETRIES = 2
_TOLERANCE_S = 0.5
"""A language model's timestamps are only this accurate."""


class LlmRecogniser:
    times_words = False
    takes_embeddings = True
    varies_names = False

    def chunker(self, window_seconds: float, vad: VadOptions | None) -> VadChunker:
        if vad:
            return VadChunker(window_seconds, vad)
        return ContiguousChunker(window_seconds, VadOptions())

    def transcribe(
        self, client: AsrClient, windows: AsyncIterator[AudioWindow], decoding: DecodingOptions
    ) -> AsyncGenerator[Hypothesis | Gap]:
        return client.map_windows(_SegmentDecoder(client, decoding).decode, windows)


@dataclass(frozen=True)
class _SegmentDecoder:
    client: AsrClient
    decoding: DecodingOptions
    retries_left: int = _MAX_RETRIES

    async def decode(self, window: AudioWindow) -> AsyncGenerator[Hypothesis | Gap]:
        reached, previous = 0.0, None
        held: list[Hypothesis | Gap] = []
        async with contextlib.aclosing(self.client.stream(window, self.decoding, _DELTA)) as deltas:
            async for delta in deltas:
                ran_out = bool(delta.ending and delta.ending.cut_off)
                for segment in delta.segments:
                    cut_off = ran_out and segment is delta.segments[-1]
                    gap = _find_gap(window, segment, previous, cut_off)
                    previous = segment
                    if gap or held:
                        held += [Hypothesis(window, segment), *([gap] if gap else [])]
                        continue
                    for result in await self._recover_skipped(window, reached, segment.start):
                        yield result
                    yield Hypothesis(window, segment)
                    reached = max(reached, segment.end)
        if held:
            rest = await self._retry(window.between(reached, window.seconds), window) or held
        else:
            rest = await self._recover_skipped(window, reached, window.seconds)
        for result in rest:
            yield result

    async def _recover_skipped(
        self, window: AudioWindow, start: float, end: float
    ) -> list[Hypothesis | Gap]:
        inner = window.between(start + _TOLERANCE_S * bool(start), end - _TOLERANCE_S)
        if inner.speech_seconds < MIN_GAP_S:
            return []
        part = window.between(start, end)
        return await self._retry(part, window) or [Gap.over(part, GapCause.MISSED)]

    async def _retry(self, part: AudioWindow, whole: AudioWindow) -> list[Hypothesis | Gap]:
        """Transcribe a part by itself. Return nothing unless that gives some usable text."""
        if not self.retries_left or not part.phrases:
            return []
        decoder = _SegmentDecoder(self.client, self.decoding, self.retries_left - 1)

        async def collect(window: AudioWindow) -> list[Hypothesis | Gap]:
            return [result async for result in decoder.decode(window)]

        # The same audio would get the same reply, so a part that is all the speech is halved.
        windows = [part] if part.speech_seconds < whole.speech_seconds else part.halves()
        FALLBACKS.labels("split").inc(bool(windows))
        results = list(chain(*await gather_or_cancel(map(collect, windows))))
        return results if _has_text_outside_gaps(results) else []


def _find_gap(
    window: AudioWindow, segment: TimedSegment, previous: TimedSegment | None, cut_off: bool
) -> Gap | None:
    start, end = window.start_seconds + segment.start, window.start_seconds + segment.end
    if cut_off:
        return Gap(start, window.end_seconds, GapCause.CUT_OFF)
    speech_seconds = window.between(segment.start, segment.end).speech_seconds
    is_silent = window.phrases and not speech_seconds
    # People repeat themselves too, so a repeat is a hallucination only if it has no speech.
    is_hallucinated = (
        previous
        and (segment.text, segment.speaker) == (previous.text, previous.speaker)
        and (segment.start < previous.end - _TOLERANCE_S or is_silent)
    )
    if is_hallucinated or segment.compression_ratio > COMPRESSION_RATIO_THRESHOLD:
        return Gap(start, end, GapCause.REPETITION)
    return Gap(start, end, GapCause.MISSED) if is_sparse(segment.text, speech_seconds) else None


def _has_text_outside_gaps(results: Sequence[Hypothesis | Gap]) -> bool:
    gaps = [each for each in results if isinstance(each, Gap)]
    middles = (
        each.window.start_seconds + (each.result.start + each.result.end) / 2
        for each in results
        if isinstance(each, Hypothesis) and isinstance(each.result, TimedSegment)
    )
    return any(not any(gap.start <= middle <= gap.end for gap in gaps) for middle in middles)
