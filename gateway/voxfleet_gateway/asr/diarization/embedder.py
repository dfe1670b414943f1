"""Has a speaker model embed the utterances of a passage, or a known speaker's reference."""

import asyncio
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from voxfleet_gateway.asr.checkpoint import JobCheckpoint
from voxfleet_gateway.asr.chunking import WholeCutter, Window
from voxfleet_gateway.asr.diarization.background import Level
from voxfleet_gateway.asr.diarization.utterances import Rows, Sampled, Utterance, runs, spans_over
from voxfleet_gateway.asr.diarization.voices import Values, Voice
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_gateway.audio.clips import read_clip
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, Vad, VadOptions
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import digest_of
from voxfleet_gateway.backend.tensor_cache import TensorCache, TensorSpec
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE, EncodeTask, Priority, Role

_REFERENCES = "known_speaker_references"
_SHORTEST_REFERENCE_S, _LONGEST_REFERENCE_S = 1.0, 30.0
_ROWS = TypeAdapter(bytes, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
_SLACK_S = 0.1


@dataclass(frozen=True)
class Sampler:
    backend: Backend
    model: ServedModel
    priority: Priority
    memory: JobCheckpoint

    async def sampled(self, passage: Passage, window: Window) -> Sampled:
        groups = list(runs(passage.words))
        span_s = self.model.card.window_seconds
        spans = [spans_over(words[0].start, words[-1].end, span_s) for words in groups]
        rows = await self._remembered(window, np.concatenate(spans))
        by_group = np.split(rows, np.cumsum([len(each) for each in spans[:-1]], dtype=int))
        utterances = [Utterance(*each) for each in zip(groups, spans, by_group, strict=True)]
        part = window.between(*_within(window, passage.start, passage.end))
        return Sampled(passage, utterances, part.speech, Level.of(part), window.first_frame)

    async def voice_of(self, speech: Samples) -> Voice:
        spans = spans_over(0, len(speech) / SAMPLE_RATE, self.model.card.window_seconds)
        return Voice.of(await self._rows(speech, spans), spans)

    async def _remembered(self, window: Window, spans: Values) -> Rows:
        # A window may last many minutes, of which a passage needs a few seconds.
        start, end = _within(window, spans.min() - _SLACK_S, spans.max() + _SLACK_S)
        part = window.between(min(start, window.seconds - _SLACK_S), end)
        within = spans - part.start_seconds

        async def ask() -> bytes:
            return (await self._rows(part.samples, within)).tobytes()

        question = f"voices {self.model.card.weights} {within.round(3).tolist()}"
        answer = await self.memory.once(part, question, _ROWS, ask)
        return np.frombuffer(answer, np.float16).reshape(len(spans), -1)

    async def _rows(self, samples: Samples, spans: Values) -> Rows:
        edges = (spans * SAMPLE_RATE).round().astype(np.int64)
        inputs = {"samples": np.ascontiguousarray(samples), "spans": edges.clip(0, len(samples))}
        settings = f"{self.backend.key} {self.model.card.weights} {edges.tolist()}"
        name = await digest_of(settings, inputs["samples"])
        recipe = TensorSpec(
            name,
            size_bytes=0,  # A few kilobytes, which need not wait for room.
            stage=self.model.stage(Role.ENCODER),
            inputs=lambda: inputs,
            task=lambda audio: EncodeTask(audio=audio, embeddings=name),
        )
        supply = TensorCache(self.backend, [recipe], self.priority)
        tensors = await supply.use(lambda: self.backend.tensors.get(name))
        return tensors["embeddings"].astype(np.float16)


async def read_references(
    backend: Backend, names: Sequence[str], files: Sequence[bytes]
) -> dict[str, Samples]:
    """Each one's speech, without its pauses."""
    found = {}
    for name, file in zip(names, files, strict=True):
        try:
            samples = await read_clip(io.BytesIO(file), "", _REFERENCES, _LONGEST_REFERENCE_S)
            found[name] = await asyncio.to_thread(_speech_in, backend, samples)
        except InvalidRequestError as error:
            message = f"The reference for '{name}' cannot be used. {error.message}"
            raise InvalidRequestError(message, param=_REFERENCES, code=error.code) from None
    return found


def _speech_in(backend: Backend, samples: Samples) -> Samples:
    cutter = WholeCutter(_LONGEST_REFERENCE_S + 1, VadOptions())
    speech = Vad(backend.vad).probabilities(samples)
    phrases = [
        window.samples[start * FRAME_SAMPLES : end * FRAME_SAMPLES]
        for window in cutter.feed(samples, speech) + cutter.finish()
        for start, end in window.phrases
    ]
    if sum(map(len, phrases)) < _SHORTEST_REFERENCE_S * SAMPLE_RATE:
        raise InvalidRequestError(
            f"It has under {_SHORTEST_REFERENCE_S:g} s of speech.", code="invalid_audio"
        )
    return np.concatenate(phrases)


def _within(window: Window, start: float, end: float) -> tuple[float, float]:
    return start - window.start_seconds, end - window.start_seconds
