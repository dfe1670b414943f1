"""Kokoro's vocoder stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.kokoro.g2p import phonemise
from voxfleet_services.families.kokoro.library import TOKENIZER, VoiceLibrary, locale_of
from voxfleet_services.families.kokoro.network import (
    FRAME_SAMPLES,
    MAX_PHONEMES,
    RATE,
    Floats,
    KokoroNetwork,
    Prosody,
)
from voxfleet_services.runtime import Runtime
from voxfleet_services.tts.alignment import Phoneme, Word, time_words
from voxfleet_services.tts.fetching import VoiceFetcher
from voxfleet_shared.errors import UnavailableError
from voxfleet_shared.speech import AudioChunk, SynthesisTask
from voxfleet_shared.voice_blends import parse_blend

_FRAME_S = FRAME_SAMPLES / RATE
_KNEE, _CEILING = 0.7, 0.9
"""Peaks above the knee are rounded off. The ceiling leaves headroom for resampling."""
_SPLIT_AFTER = (".!?…", ";:—", ",", " ")


class _Vocabulary(BaseModel):
    vocab: dict[str, int]


class _Tokenizer(BaseModel):
    model: _Vocabulary


@dataclass(frozen=True)
class _Utterance:
    """As much of a text chunk as the model takes at once."""

    prosody: Prosody
    frames: range
    timed: list[tuple[Word | None, float, float]]
    """Each phoneme's word, and its start and end in seconds from the first of `frames`."""


class KokoroVocoder:
    def __init__(self, checkpoint: Checkpoint, library: VoiceLibrary, runtime: Runtime) -> None:
        self._ids = checkpoint.read_config(_Tokenizer, TOKENIZER).model.vocab
        self._library = library
        self._fetcher = VoiceFetcher(library)
        library.fetch(library.default)
        self._network = KokoroNetwork(checkpoint, runtime)
        self.variant = self._network.variant

    def warm_up(self) -> None:
        for ahead in (False, True):
            task = SynthesisTask(text="1, two.", voice=self._library.default, ahead=ahead)
            list(self.synthesise(task))

    def fetch(self, voice: str, or_default: bool) -> str:
        has_all = all(self._fetcher.fetch(each, or_default) == each for each in self._blend(voice))
        return voice if has_all else self._library.default

    def synthesise(self, task: SynthesisTask) -> Iterator[AudioChunk]:
        weights = self._blend(task.voice)
        locale = str(locale_of(max(weights, key=weights.__getitem__)))
        phonemes = phonemise(task.text, locale, task.pronunciations)
        pieces = _split([each for each in phonemes if self._ids.get(each.symbol)])
        utterances = [self._predict(piece, weights, task.speed) for piece in pieces]
        if not utterances:
            yield AudioChunk.of(np.zeros(FRAME_SAMPLES, np.float32), RATE)
            return
        starts = np.cumsum([0, *(len(each.frames) * _FRAME_S for each in utterances)]).tolist()
        words = time_words(
            (word, offset + start, offset + end)
            for offset, each in zip(starts, utterances, strict=False)
            for word, start, end in each.timed
        )
        for each in utterances:
            for samples in self._network.decode(each.prosody, each.frames, stream=not task.ahead):
                yield AudioChunk.of(_limit(samples), RATE).model_copy(update={"words": words})
                words = ()

    def _blend(self, voice: str) -> dict[str, float]:
        return {voice: 1} if voice in self._library.voices else parse_blend(voice)

    def _predict(
        self, phonemes: Sequence[Phoneme], weights: dict[str, float], speed: float
    ) -> _Utterance:
        styles = [self._library.read(voice)[: len(phonemes)][-1] for voice in weights]
        style = np.average(styles, axis=0, weights=list(weights.values())).astype(np.float32)
        prosody = self._network.predict([self._ids[it.symbol] for it in phonemes], style, speed)
        edges = np.cumsum(prosody.durations)
        frames = range(max(0, int(edges[0]) - 5), int(edges[-1]))
        times = ((edges - 3 - frames.start).clip(0) * _FRAME_S).tolist()
        words = (each.word for each in phonemes)
        return _Utterance(prosody, frames, list(zip(words, times, times[1:], strict=False)))


class VoicelessVocoder:
    """Keeps the worker ready, with no model loaded, where the hub has refused the voices."""

    variant = "no voices"

    def warm_up(self) -> None:
        pass

    def fetch(self, voice: str, or_default: bool) -> str:
        raise UnavailableError("The hub refused Kokoro's voices to this worker.", param="voice")

    def synthesise(self, task: SynthesisTask) -> Iterator[AudioChunk]:
        raise NotImplementedError  # No voice can be fetched.


def _split(phonemes: list[Phoneme]) -> Iterator[list[Phoneme]]:
    """Pieces that the model can take, cut at the strongest boundary that leaves neither tiny."""
    while phonemes:
        end = len(phonemes)
        if end > MAX_PHONEMES:
            places = range(min(MAX_PHONEMES, end * 3 // 4), MAX_PHONEMES // 4, -1)
            cuts = (
                at for marks in _SPLIT_AFTER for at in places if phonemes[at - 1].symbol in marks
            )
            end = next(cuts, places.start)
        piece, phonemes = phonemes[:end], phonemes[end:]
        if any(each.word for each in piece):
            kept = [at for at, each in enumerate(piece) if each.symbol != " "]
            yield piece[kept[0] : kept[-1] + 1]


def _limit(samples: Floats) -> Floats:
    """A soft limiter. It has no memory, so it treats a stream's parts as it would the whole."""
    excess, room = np.maximum(np.abs(samples) - _KNEE, 0), _CEILING - _KNEE
    limited: Floats = samples - np.sign(samples) * (excess - room * np.tanh(excess / room))
    return limited
