"""Messages between the gateway and the TTS workers."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from voxfleet_shared.messages import BusMessage, Delta, GenerativeTask, Task

_FULL_SCALE = 2**15 - 1
_WITH_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Pronunciation(BusMessage):
    """The phonemes that the user gave for `text[start:end]` of a text chunk."""

    start: int
    end: int
    ipa: str


class TimedSpan(BusMessage):
    """When `text[start:end]` of a text chunk is spoken, from the start of that chunk's audio."""

    start: int
    end: int
    start_s: float
    end_s: float


class SynthesisTask(Task):
    """Synthesise a text chunk in one of the model's built-in voices."""

    text: str
    voice: str
    speed: float = 1
    """Within the model's `speed_range`."""
    pronunciations: tuple[Pronunciation, ...] = ()
    or_default: bool = False
    """Fall back to the default voice if this one cannot be downloaded."""
    ahead: bool = False
    """The chunk is made ahead of playback, so it may share the cores with another."""
    eager: bool = False
    """A listener is waiting, so stream the audio in parts. Only if the card has `streams_audio`."""


class EnrolTask(Task):
    """Turn the reference audio at `audio`, at 16 and 24 kHz, into the tensors at `voice`."""

    audio: str
    voice: str

    @property
    def input_tensors(self) -> tuple[str, ...]:
        return (self.audio,)


class SpeechTokensTask(GenerativeTask):
    """Turn a text chunk into speech tokens, in the voice stored at `voice`."""

    text: str
    voice: str
    transcript: str = ""
    """Of the reference audio. Without it, the text need not be in the reference's language."""
    instructions: str = ""
    seed: int
    eager: bool = False
    """Stream tokens before the sequence is known to end well, to lower time to first audio."""

    @property
    def input_tensors(self) -> tuple[str, ...]:
        return (self.voice,)


class SpeechTokens(Delta):
    """Its `tokens` are all speech tokens: the end-of-sequence token is left out."""


class VocodeTask(Task):
    """Vocode the next token chunk. Given too few tokens, the reply only says how many it needs."""

    model_config = _WITH_BYTES

    voice: str
    tokens: tuple[int, ...]
    """All the text chunk's tokens so far."""
    state: bytes = b""
    """From the previous reply. Workers keep no state, so any of them can take the next task."""
    is_last: bool
    seed: int

    @property
    def input_tensors(self) -> tuple[str, ...]:
        return (self.voice,)


class AudioChunk(BusMessage):
    """Audio travels in the reply, so that it is published whole or not at all.

    Job journals store these fields, so their names must not change.
    """

    model_config = _WITH_BYTES

    pcm: bytes
    rate: int
    state: bytes = b""
    tokens_needed: int = 0
    """How many tokens the next `VocodeTask` needs, counted from the start of the text chunk."""
    substitute: str = ""
    """The fallback voice that was used, if the requested one could not be downloaded."""
    words: tuple[TimedSpan, ...] = ()
    """All of a text chunk's come with its first audio, if the model times words."""

    @classmethod
    def of(
        cls, samples: NDArray[np.float32], rate: int, state: bytes = b"", tokens_needed: int = 0
    ) -> Self:
        pcm = np.rint(np.nan_to_num(samples).clip(-1, 1) * _FULL_SCALE).astype("<i2").tobytes()
        return cls(pcm=pcm, rate=rate, state=state, tokens_needed=tokens_needed)

    @property
    def samples(self) -> NDArray[np.float32]:
        samples = np.frombuffer(self.pcm, "<i2").astype(np.float32)
        samples /= _FULL_SCALE
        return samples
