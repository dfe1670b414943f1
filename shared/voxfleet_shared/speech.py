"""What travels between the gateway and the workers that speak."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from voxfleet_shared.messages import Delta, GenerativeTask, Message, Task

_FULL_SCALE = 2**15 - 1
_WITH_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class SynthesisTask(Task):
    """Turn a line of text into sound, in one of the model's own voices."""

    text: str
    voice: str
    or_default: bool = False
    """Any voice is better than none, if that one cannot be had."""
    ahead: bool = False
    """It is made ahead of the listener, so it may share the cores with another line."""


class EnrolTask(Task):
    """Turn the sample stored at `audio`, at 16 and 24 kHz, into the tensors stored at `voice`."""

    audio: str
    voice: str

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.audio,)


class SpeechTokensTask(GenerativeTask):
    """Turn a line of text into speech tokens, in the voice stored at `voice`."""

    text: str
    voice: str
    transcript: str = ""
    """What the voice's sample says. Without it, the line need not be in the sample's language."""
    instructions: str = ""
    seed: int
    eager: bool = False
    """Someone is waiting to hear it, so tokens are sent before it is known to end well."""

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.voice,)


class SpeechTokens(Delta):
    """Its `tokens` are all speech: the one that ends a line is left out."""


class VocodeTask(Task):
    """Voice the next stretch of a line's tokens. With too few, it only says how many it needs."""

    model_config = _WITH_BYTES

    voice: str
    tokens: tuple[int, ...]
    """All so far."""
    state: bytes = b""
    """From the hop before. It is all that a worker knows of the line, so any can take the next."""
    is_last: bool
    seed: int

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.voice,)


class AudioChunk(Message):
    """It travels in the reply, so that it is published whole or not at all."""

    model_config = _WITH_BYTES

    pcm: bytes
    rate: int
    state: bytes = b""
    tokens_needed: int = 0
    """In all, before the next hop."""
    substitute: str = ""
    """The voice that spoke, if the one asked for could not be had."""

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
