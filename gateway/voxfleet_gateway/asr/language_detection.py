"""Identifies a recording's language, by transcribing its first speech."""

import contextlib
from collections import defaultdict

import numpy as np

from voxfleet_gateway.asr.chunking import VadChunker
from voxfleet_gateway.asr.pipeline import transcribe_whole
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcriber import RecordingTranscriber
from voxfleet_gateway.audio.decoding import AudioSource
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE

_EXCERPT_S = 30


async def detect_language(
    backend: Backend, model: ServedModel, source: AudioSource
) -> tuple[str, float] | None:
    """The code and a confidence from 0 to 1, or None if nobody speaks.

    Each passage votes for its language with its length times the model's probability.
    """
    if not model.card.languages:
        message = f"The model '{model.name}' does not report languages; Whisper and Parakeet do."
        raise InvalidRequestError(message, param="model", code="unsupported_model")
    request = TranscriptionRequest(model)
    excerpt = await _first_speech(RecordingTranscriber(backend, request), source)
    passages = (await transcribe_whole(backend, request, excerpt)).passages
    votes: dict[str, float] = defaultdict(float)
    for each in passages:
        votes[each.language] += (each.end - each.start) * each.language_probability
    if not any(votes.values()):
        return None
    code = max(votes, key=votes.__getitem__)
    return code, min(1, votes[code] / sum(each.end - each.start for each in passages))


async def _first_speech(transcriber: RecordingTranscriber, source: AudioSource) -> Samples:
    """A film may open with minutes of music, so its first 30 s would not do."""
    excerpt, wanted = np.empty(0, np.float32), _EXCERPT_S * SAMPLE_RATE
    windows = transcriber.audio_windows(source, VadChunker(_EXCERPT_S, VadOptions()))
    async with contextlib.aclosing(windows):
        async for window in windows:
            excerpt = np.concatenate([excerpt, window.samples])
            if len(excerpt) >= wanted:
                break
    return excerpt[:wanted]
