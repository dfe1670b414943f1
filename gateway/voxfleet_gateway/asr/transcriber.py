"""Chunks a recording and runs it through the model's recogniser, to give passages in order."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass, field

from voxfleet_gateway.asr.chunking import (
    AudioWindow,
    UnfilteredChunker,
    VadChunker,
    split_embeddings,
)
from voxfleet_gateway.asr.recognisers import recogniser_for
from voxfleet_gateway.asr.recognisers.base import AsrClient
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Gap, Passage, to_passage
from voxfleet_gateway.asr.voiceprint import Voiceprint
from voxfleet_gateway.audio.decoding import AudioSource
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.incoming import IncomingAudio
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, Vad, VadOptions
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.notices import EMBEDDINGS_SPLIT, KEYWORDS_DROPPED, Notice
from voxfleet_shared.transcription import Interval

_BLOCK_SAMPLES = 320 * FRAME_SAMPLES


@dataclass(frozen=True)
class RecordingTranscriber:
    """Serves one request, and collects its warnings. Diarization builds on its passages."""

    backend: Backend
    request: TranscriptionRequest
    gaps: list[Gap] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    voiceprints: dict[str, Voiceprint] = field(default_factory=dict)
    phrases: set[Interval] = field(default_factory=set)
    """Where the VAD found speech. Only an alignment collects them."""

    async def passages(
        self, source: AudioSource | Embeddings
    ) -> AsyncGenerator[tuple[Passage, AudioWindow]]:
        request, model = self.request, self.request.model
        recogniser = recogniser_for(model)
        if isinstance(source, Embeddings):
            windows = self._embedding_windows(source)
        else:
            chunker = recogniser.chunker(model.card.window_seconds, request.chunking)
            if not request.vad_filter:
                chunker = UnfilteredChunker(model.card.window_seconds, VadOptions())
            windows = self.audio_windows(source, chunker)
        client = AsrClient(
            self.backend, model, request.priority, request.checkpoint, request.keeps_unsure_text
        )
        results, passage = recogniser.transcribe(client, windows, request.decoding), None
        async with contextlib.aclosing(results):
            async for item in results:
                if isinstance(item, Gap):
                    self.gaps.append(item)
                    continue
                if request.text_to_align and request.vad_filter:
                    self.phrases.update(item.window.speech)
                if item.result.text.strip():
                    if item.result.dropped_keywords and KEYWORDS_DROPPED not in self.notices:
                        self.notices.append(KEYWORDS_DROPPED)
                    passage = to_passage(item, request.script, passage)
                    yield passage, item.window

    async def audio_windows(
        self, source: AudioSource, chunker: VadChunker
    ) -> AsyncGenerator[AudioWindow]:
        def chunk() -> Iterator[list[AudioWindow]]:
            vad = Vad(self.backend.vad)
            for block in source.blocks(_BLOCK_SAMPLES):
                yield chunker.feed(block, vad.probabilities(block))
            yield chunker.finish()

        # One block per call, so that cancellation is noticed even in hours of silence.
        steps = chunk()
        while True:
            if isinstance(source, IncomingAudio):
                await source.wait_for(_BLOCK_SAMPLES)
            if (windows := await asyncio.to_thread(next, steps, None)) is None:
                return
            for window in windows:
                yield window

    async def _embedding_windows(self, embeddings: Embeddings) -> AsyncIterator[AudioWindow]:
        windows = split_embeddings(embeddings, self.request.model.card.window_seconds)
        for number, window in enumerate(windows):
            if number == 1:
                self.notices.append(EMBEDDINGS_SPLIT)
            yield window
