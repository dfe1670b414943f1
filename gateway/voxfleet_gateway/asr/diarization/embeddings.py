"""Speaker embeddings for the utterances of a passage, and for known speakers' enrolment audio."""

import asyncio
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter

from voxfleet_gateway.asr.checkpoint import JobCheckpoint
from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.asr.diarization.centroids import Centroid, Float64s, similarity
from voxfleet_gateway.asr.diarization.utterances import (
    Segment,
    Utterance,
    find_utterances,
    near_speech,
    sliding_spans,
)
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_gateway.asr.voiceprint import Voiceprint
from voxfleet_gateway.audio.decoding import read_clip
from voxfleet_gateway.audio.headers import invalid_audio
from voxfleet_gateway.audio.samples import Samples, frame_rms
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, FRAME_SECONDS, Vad, VadOptions, find_speech
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import hash_audio
from voxfleet_gateway.backend.tensor_cache import TensorCache, TensorSpec
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE, EncodeTask, Priority, Role
from voxfleet_shared.tensor_format import Tensors
from voxfleet_shared.transcription import Interval

SpeakerEmbeddings = NDArray[np.float16]
"""[spans, width]"""

_MIN_SNR = 10 ** (15 / 10)
_BACKGROUND_POWER_RATIO = 10 ** (-25 / 10)
_NOISE_QUANTILE = 0.1
_MIN_SPANS_PER_HALF = 2
_REFERENCES_PARAM = "known_speaker_references"
_MIN_REFERENCE_S, _MAX_REFERENCE_S = 1.0, 30.0
_BYTES = TypeAdapter(bytes, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
_ROWS = TypeAdapter(list[list[int]])
_PADDING_S = 0.1


@dataclass(frozen=True)
class SpeechLevel:
    """The energy of some speech, and its noise floor. Powers are mean squares."""

    energy: float = 0
    seconds: float = 0
    noise_power: float = 0

    @classmethod
    def of(cls, window: AudioWindow) -> "SpeechLevel":
        powers = frame_rms(window.samples, FRAME_SAMPLES) ** 2
        if not len(powers):
            return cls()
        energy = sum(powers[start:end].sum() for start, end in window.phrases) * FRAME_SECONDS
        return cls(energy, window.speech_seconds, float(np.quantile(powers, _NOISE_QUANTILE)))

    def __add__(self, other: "SpeechLevel") -> "SpeechLevel":
        return SpeechLevel(self.energy + other.energy, self.seconds + other.seconds)

    @property
    def has_low_snr(self) -> bool:
        return self.energy < self.noise_power * self.seconds * _MIN_SNR

    def is_background_to(self, rest: "SpeechLevel") -> bool:
        """Faint and noisy. A speaker who is only recorded quietly still has a good SNR."""
        is_faint = self.energy * rest.seconds < rest.energy * self.seconds * _BACKGROUND_POWER_RATIO
        return is_faint and self.has_low_snr


@dataclass(frozen=True, eq=False)
class EmbeddedUtterance(Utterance):
    embeddings: SpeakerEmbeddings = field(kw_only=True)

    @property
    def centroid(self) -> Centroid:
        return Centroid.of(self.embeddings, self.spans)

    def split(self, min_similarity: float) -> list[Centroid]:
        """One centroid, or two if the speaker changes without a pause.

        A blend of two speakers would draw their clusters together.
        """
        rows, spans = self.embeddings, self.spans
        starts, ends = spans.T
        cuts = [(at + 1, int(np.searchsorted(starts, end))) for at, end in enumerate(ends)]
        halves = [
            [Centroid.of(rows[:end], spans[:end]), Centroid.of(rows[start:], spans[start:])]
            for end, start in cuts
            if end >= _MIN_SPANS_PER_HALF and len(rows) - start >= _MIN_SPANS_PER_HALF
        ]
        best = min(halves, key=lambda pair: similarity(pair)[0, 1], default=None)
        return best if best and similarity(best)[0, 1] < min_similarity else [self.centroid]


@dataclass(frozen=True)
class EmbeddedPassage:
    """A passage with its speaker embeddings. It holds no audio."""

    passage: Passage
    utterances: Sequence[EmbeddedUtterance]
    phrases: Sequence[Interval]
    """Where the VAD found speech, on the recording's clock."""
    level: SpeechLevel
    window: int
    """Identifies the ASR window. A model's own speaker labels hold only within one."""
    segments: Sequence[Interval] = ()
    """Where the segmentation model found speech."""

    def word_extents(self) -> list[Interval]:
        """Each word's times, with an utterance's first and last widened to its extent."""
        return [
            (
                each.extent[0] if word is each.words[0] else word.start,
                each.extent[1] if word is each.words[-1] else word.end,
            )
            for each in self.utterances
            for word in each.words
        ]


@dataclass(frozen=True)
class SpeakerEmbedder:
    """Gets speaker embeddings from the speaker model's encoder."""

    backend: Backend
    model: ServedModel
    priority: Priority
    checkpoint: JobCheckpoint

    @property
    def weights(self) -> str:
        return self.model.card.weights

    def voiceprint(self, centroid: Centroid) -> Voiceprint:
        return Voiceprint(
            weights=self.weights,
            direction=tuple(centroid.direction.round(5).tolist()),
            seconds=centroid.seconds,
            reliability=centroid.reliability,
        )

    async def embed_passage(self, passage: Passage, window: AudioWindow) -> EmbeddedPassage:
        card, offset = self.model.card, window.start_seconds
        part = window.between(passage.start - offset, passage.end - offset)
        # A model that labels speakers has done its own segmentation.
        segments = await self._segment(part) if card.segmentation and not passage.speaker else []
        segments = near_speech(segments, part.speech)
        found = find_utterances(
            passage.words, segments, part.speech, card.window_seconds, card.stride_seconds
        )
        spans = [each.spans for each in found]
        embeddings = await self._embed_checkpointed(window, np.concatenate(spans))
        per_run = np.split(embeddings, np.cumsum([len(each) for each in spans[:-1]], dtype=int))
        utterances = [
            EmbeddedUtterance(**vars(each), embeddings=rows)
            for each, rows in zip(found, per_run, strict=True)
        ]
        level, speech = SpeechLevel.of(part), [(start, end) for start, end, _ in segments]
        return EmbeddedPassage(passage, utterances, part.speech, level, window.first_frame, speech)

    async def enrol(self, speech: Samples) -> Centroid:
        card, seconds = self.model.card, len(speech) / SAMPLE_RATE
        spans = sliding_spans(0, seconds, card.window_seconds, card.stride_seconds)
        return Centroid.of(await self._embed(speech, spans), spans)

    async def _segment(self, part: AudioWindow) -> list[Segment]:
        weights = self.model.card.segmentation

        async def segment() -> list[list[int]]:
            tensors = await self._encode(weights, {"samples": part.samples}, whole=True)
            rows: list[list[int]] = tensors["segments"].tolist()
            return rows

        rows = await self.checkpoint.cached(part, f"segments {weights}", _ROWS, segment)
        at = part.start_seconds
        return [Segment(at + a / SAMPLE_RATE, at + b / SAMPLE_RATE, who) for a, b, who in rows]

    async def _embed_checkpointed(self, window: AudioWindow, spans: Float64s) -> SpeakerEmbeddings:
        # A window may last many minutes, of which a passage needs a few seconds.
        offset = window.start_seconds
        start, end = spans.min() - _PADDING_S - offset, spans.max() + _PADDING_S - offset
        part = window.between(min(start, window.seconds - _PADDING_S), end)
        within = spans - part.start_seconds

        async def embed() -> bytes:
            return (await self._embed(part.samples, within)).tobytes()

        # Job journals are keyed by this text, so it must not change.
        key = f"voices {self.model.card.weights} {within.round(3).tolist()}"
        stored = await self.checkpoint.cached(part, key, _BYTES, embed)
        return np.frombuffer(stored, np.float16).reshape(len(spans), -1)

    async def _embed(self, samples: Samples, spans: Float64s) -> SpeakerEmbeddings:
        edges = (spans * SAMPLE_RATE).round().astype(np.int64)
        inputs = {"samples": samples, "spans": edges.clip(0, len(samples))}
        tensors = await self._encode(f"{self.weights} {edges.tolist()}", inputs)
        return tensors["embeddings"].astype(np.float16)

    async def _encode(self, settings: str, inputs: Tensors, whole: bool = False) -> Tensors:
        inputs = {key: np.ascontiguousarray(each) for key, each in inputs.items()}
        name = await hash_audio(f"{self.backend.key} {settings}", inputs["samples"])
        spec = TensorSpec(
            name,
            size_bytes=0,  # A few kilobytes, which need not wait for the cache budget.
            stage=self.model.stage(Role.ENCODER),
            inputs=lambda: inputs,
            task=lambda audio: EncodeTask(audio=audio, embeddings=name, whole=whole),
        )
        cache = TensorCache(self.backend, [spec], self.priority)
        return await cache.use(lambda: self.backend.tensors.get(name))


async def read_enrolment_audio(
    backend: Backend, names: Sequence[str], files: Sequence[bytes]
) -> dict[str, Samples]:
    """Decode each known speaker's reference audio, and remove its pauses."""
    found = {}
    for name, file in zip(names, files, strict=True):
        try:
            samples = await read_clip(io.BytesIO(file), "", _REFERENCES_PARAM, _MAX_REFERENCE_S)
            found[name] = await asyncio.to_thread(extract_speech, backend.vad, samples)
            if len(found[name]) < _MIN_REFERENCE_S * SAMPLE_RATE:
                raise invalid_audio(f"It has under {_MIN_REFERENCE_S:g} s of speech.")
        except InvalidRequestError as error:
            message = f"The reference for '{name}' cannot be used. {error.message}"
            raise InvalidRequestError(message, param=_REFERENCES_PARAM, code=error.code) from None
    return found


def extract_speech(vad: onnxruntime.InferenceSession, samples: Samples) -> Samples:
    spans = find_speech(Vad(vad).probabilities(samples), VadOptions.threshold)
    phrases = [samples[start * FRAME_SAMPLES : end * FRAME_SAMPLES] for start, end in spans]
    return np.concatenate([samples[:0], *phrases])
