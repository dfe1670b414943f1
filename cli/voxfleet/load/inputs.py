"""The recordings and texts that are sent, and how each is varied so that it misses the caches."""

import io
import random
import wave
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.samples import quantise
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.messages import SAMPLE_RATE

QUESTION = files("voxfleet") / "sample.opus"
READINGS = [
    files("voxfleet_gateway") / "tts/voices/stock" / f"{voice}.opus"
    for voice in ("woman", "man", "british")
]
SENTENCES = (
    "Your parcel left our depot this morning, and should be with you before noon tomorrow.",
    "The road over the pass is closed until further notice. Please follow the signs to the coast.",
    "Stir the onions over a low heat until they are soft, then add the rice and a little stock.",
)
PROMPTS = (
    "Explain in detail how a lock lets a boat climb a hill.",
    "Write a long story about a lighthouse keeper who is afraid of the dark.",
    "Describe, step by step, how to bake a loaf of bread.",
)

_DITHER_STEP = 32


@dataclass(frozen=True)
class InputClip:
    name: str
    data: bytes
    samples: NDArray[np.int16]
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def varied(self) -> "InputClip":
        """A WAV with fresh dither throughout, since each window is cached separately."""
        samples = self.samples.copy()
        strided = samples[::_DITHER_STEP]
        strided ^= np.random.default_rng().integers(2, size=len(strided), dtype=np.int16)
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, self.rate, 0, "NONE", ""))
            writer.writeframes(samples.data)
        return InputClip("clip.wav", file.getvalue(), samples, self.rate)


def add_random_prefix(text: str) -> str:
    """Prepend a random number, because an engine caches any prefix that two prompts share."""
    return f"{random.randrange(1000, 10_000)} {text}"


def read_clip(file: Traversable, rate: int = SAMPLE_RATE) -> InputClip:
    data = _read_bytes(file)
    try:
        blocks = Recording(io.BytesIO(data), file.name, rate).blocks(rate)
        return InputClip(file.name, data, np.concatenate([*map(quantise, blocks)]), rate)
    except VoxfleetError as error:
        raise SetupError(f"{file}: {error.message}") from None


def read_lines(file: Path) -> Sequence[str]:
    try:
        lines = _read_bytes(file).decode("utf-8-sig").splitlines()
    except UnicodeError:
        raise SetupError(f"{file} is not text in UTF-8") from None
    if not (texts := [line.strip() for line in lines if line.strip()]):
        raise SetupError(f"{file} holds no text")
    return texts


def _read_bytes(file: Traversable) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
