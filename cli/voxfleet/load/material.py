"""The recordings and texts that are sent, and how each use is made new to the fleet's caches."""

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
from voxfleet_gateway.audio.encoding import quantised
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.messages import SAMPLE_RATE

QUESTION = files("voxfleet") / "sample.opus"
READINGS = [
    files("voxfleet_gateway") / "tts/voices/starters" / f"{voice}.opus"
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
class Clip:
    name: str
    data: bytes
    samples: NDArray[np.int16]
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def varied(self) -> "Clip":
        """A WAV whose lowest bits are new all along, since each window is cached by itself."""
        samples = self.samples.copy()
        some = samples[::_DITHER_STEP]
        some ^= np.random.default_rng().integers(2, size=len(some), dtype=np.int16)
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, self.rate, 0, "NONE", ""))
            writer.writeframes(samples.data)
        return Clip("clip.wav", file.getvalue(), samples, self.rate)


def numbered(text: str) -> str:
    """In front, because an engine reuses whatever start two prompts share."""
    return f"{random.randrange(1000, 10_000)} {text}"


def read_clip(file: Traversable, rate: int = SAMPLE_RATE) -> Clip:
    data = _read(file)
    try:
        blocks = Recording(io.BytesIO(data), file.name, rate).blocks(rate)
        return Clip(file.name, data, np.concatenate([*map(quantised, blocks)]), rate)
    except VoxfleetError as error:
        raise SetupError(f"{file}: {error.message}") from None


def read_lines(file: Path) -> Sequence[str]:
    try:
        lines = _read(file).decode("utf-8-sig").splitlines()
    except UnicodeError:
        raise SetupError(f"{file} is not text in UTF-8") from None
    if not (texts := [line.strip() for line in lines if line.strip()]):
        raise SetupError(f"{file} holds no text")
    return texts


def _read(file: Traversable) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
