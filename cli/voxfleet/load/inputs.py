"""The recordings and texts that are sent, and how each is varied so that it misses the caches."""

import io
import random
import wave
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxfleet.files import find_recordings
from voxfleet.load.generator import WorkloadKind
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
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


def read_inputs(
    kind: WorkloadKind, paths: Sequence[Path], texts: Sequence[str]
) -> Sequence[str | InputClip]:
    """Read what a workload sends, falling back to the built-in samples."""
    if texts and kind in (WorkloadKind.TRANSCRIPTION, WorkloadKind.CALL):
        raise SetupError(f"--text does not apply to {kind}, which takes recordings")
    match kind:
        case WorkloadKind.TRANSCRIPTION:
            return [read_clip(file) for file in find_recordings(paths) or READINGS]
        case WorkloadKind.CALL:
            return [read_clip(file, OUTPUT_RATE) for file in find_recordings(paths) or [QUESTION]]
        case WorkloadKind.SPEECH:
            return [*texts, *_read_lines(paths)] or SENTENCES
        case WorkloadKind.CHAT:
            written = [path for path in paths if path.suffix.lower() == ".txt"]
            spoken = find_recordings([path for path in paths if path not in written])
            return [*texts, *_read_lines(written), *map(read_clip, spoken)] or PROMPTS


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


def _read_lines(paths: Sequence[Path]) -> Iterator[str]:
    for path in paths:
        try:
            text = _read_bytes(path).decode("utf-8-sig")
        except UnicodeError:
            raise SetupError(f"{path} is not text in UTF-8") from None
        if not text.strip():
            raise SetupError(f"{path} holds no text")
        yield from filter(None, map(str.strip, text.splitlines()))


def _read_bytes(file: Traversable) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
