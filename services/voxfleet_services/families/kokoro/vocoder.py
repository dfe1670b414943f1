"""Kokoro's vocoder stage."""

import itertools
import math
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
    KokoroNetwork,
    Prosody,
)
from voxfleet_services.runtime import Runtime
from voxfleet_services.tts.alignment import Phoneme, TimedPhoneme, time_words
from voxfleet_services.tts.fetching import VoiceFetcher
from voxfleet_services.tts.silence import Samples, audible, gap_after, silence
from voxfleet_shared.errors import UnavailableError
from voxfleet_shared.speech import AudioChunk, SynthesisTask
from voxfleet_shared.voice_blends import parse_blend

_FRAME_S = FRAME_SAMPLES / RATE
_LEAD_FRAMES = 2.5
"""A phoneme is heard about this long before the durations say."""
_LAST_SOUND_FRAMES = 3
"""A pause counts in the duration of the phoneme before it, which is heard for only this much."""
_ONSET_FRAMES, _DECAY_FRAMES = 7, 18
"""Safe bounds on the speech: before its first phoneme starts, and after its last one does."""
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
    timed: list[TimedPhoneme]
    """From the first of `frames`."""


class KokoroVocoder:
    def __init__(self, checkpoint: Checkpoint, library: VoiceLibrary, runtime: Runtime) -> None:
        self._ids = checkpoint.read_config(_Tokenizer, TOKENIZER).model.vocab
        self._library = library
        self._fetcher = VoiceFetcher(library)
        library.fetch(library.default)
        self._network = KokoroNetwork(checkpoint, runtime)
        self.variant = self._network.variant

    def warm_up(self) -> None:
        text = "This sentence is long enough for its 1st part to be streamed."
        list(self.synthesise(SynthesisTask(text=text, voice=self._library.default, eager=True)))

    def fetch(self, voice: str, or_default: bool) -> str:
        has_all = all(self._fetcher.fetch(each, or_default) == each for each in self._blend(voice))
        return voice if has_all else self._library.default

    def synthesise(self, task: SynthesisTask) -> Iterator[AudioChunk]:
        weights = self._blend(task.voice)
        locale = str(locale_of(max(weights, key=weights.__getitem__)))
        phonemes = phonemise(task.text, locale, task.pronunciations)
        pieces = _split([each for each in phonemes if self._ids.get(each.symbol)])
        utterances = [self._predict(piece, weights, task.speed) for piece in pieces]
        if utterances:
            yield from self._decode(utterances, task)
        else:
            yield AudioChunk.of(silence(_FRAME_S, RATE), RATE)

    def _decode(
        self, utterances: Sequence[_Utterance], task: SynthesisTask
    ) -> Iterator[AudioChunk]:
        timed, length = [], 0
        for each in utterances:
            offset = length / RATE
            timed += [
                (word, offset + start, offset + end) for word, start, end in each.timed if word
            ]
            length += len(each.frames) * FRAME_SAMPLES
        parts = itertools.chain.from_iterable(
            self._network.decode(each.prosody, each.frames, stream=task.eager)
            for each in utterances
        )
        # The durations only bound the silence at each end, so the audio decides where to cut.
        first = next(parts)
        position = min(audible(first, RATE).start, int(timed[0][1] * RATE))
        words = time_words((it, a - position / RATE, b - position / RATE) for it, a, b in timed)
        for part in itertools.chain([first[position:]], parts):
            if position + len(part) == length:
                end = max(audible(part, RATE).stop, math.ceil(timed[-1][2] * RATE) - position)
                part = np.append(part[:end], silence(gap_after(task.text) / task.speed, RATE))
            position += len(part)
            yield AudioChunk.of(_limit(part), RATE).model_copy(update={"words": words})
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
        last_sound = max(at for at, each in enumerate(phonemes) if each.word)
        frames = range(
            max(0, int(edges[0] - _ONSET_FRAMES)),
            int(min(edges[-1], edges[last_sound] + _DECAY_FRAMES / speed)),
        )
        slots = edges - frames.start
        starts = (slots[:-1] - _LEAD_FRAMES / speed).clip(0)
        ends = np.minimum(starts[1:], slots[:-2] + _LAST_SOUND_FRAMES / speed)
        words = (each.word for each in phonemes)
        timed = zip(words, (starts * _FRAME_S).tolist(), (ends * _FRAME_S).tolist(), strict=False)
        return _Utterance(prosody, frames, list(timed))


class VoicelessVocoder:
    """Keeps the worker ready, with no model loaded, where the voices could not be had."""

    variant = "no voices"

    def warm_up(self) -> None:
        pass

    def fetch(self, voice: str, or_default: bool) -> str:
        raise UnavailableError("Kokoro's voices were refused or out of reach.", param="voice")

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
        kept = [at for at, each in enumerate(piece) if each.symbol != " "]
        if any(piece[at].word for at in kept):
            yield piece[kept[0] : kept[-1] + 1]


def _limit(samples: Samples) -> Samples:
    """A soft limiter. It has no memory, so it treats a stream's parts as it would the whole."""
    excess, room = np.maximum(np.abs(samples) - _KNEE, 0), _CEILING - _KNEE
    limited: Samples = samples - np.sign(samples) * (excess - room * np.tanh(excess / room))
    return limited
