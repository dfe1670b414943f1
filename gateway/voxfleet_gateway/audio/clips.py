"""Clips: audio that a model takes whole, with no cutting and no voice detection."""

import asyncio
import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Self

import numpy as np

from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.levels import Samples
from voxfleet_shared.errors import InvalidRequestError, TooLargeError
from voxfleet_shared.messages import SAMPLE_RATE

_BLOCK_SAMPLES = 10 * SAMPLE_RATE


@dataclass(frozen=True)
class ClipFile:
    """A clip that is decoded only as it is transcribed, so its samples are never all held."""

    content: bytes
    filename: str
    param: str
    limit_s: float
    seconds: float

    @classmethod
    async def measure(cls, content: bytes, filename: str, param: str, limit_s: float) -> Self:
        with blaming(param, limit_s):
            recording = await _open(content, filename, limit_s)
        return cls(content, filename, param, limit_s, recording.stated_seconds or 0)

    async def open(self) -> Recording:
        return await _open(self.content, self.filename, self.limit_s)


Clip = Samples | ClipFile | Embeddings


def seconds_of(clip: Clip) -> float:
    return len(clip) / SAMPLE_RATE if isinstance(clip, np.ndarray) else clip.seconds


async def read_clip(
    file: BinaryIO,
    filename: str,
    param: str,
    limit_s: float,
    rate: int = SAMPLE_RATE,
    hold: Callable[[int], None] = lambda _: None,
) -> Samples:
    """Decoding stops as soon as the clip is too long, or `hold` refuses more bytes."""
    samples = bytearray()  # It grows in place, where joining blocks would take twice the room.
    with blaming(param, limit_s):
        recording = await asyncio.to_thread(Recording, file, filename, rate)
        steps = recording.blocks(_BLOCK_SAMPLES)
        while (block := await asyncio.to_thread(next, steps, None)) is not None:
            if recording.decoded_seconds > limit_s:
                raise _too_long(param, limit_s)
            hold(block.nbytes)
            samples += block.data
    return np.frombuffer(samples, np.float32)


@contextlib.contextmanager
def blaming(param: str, limit_s: float) -> Iterator[None]:
    """The decoder's errors speak of an upload, and not of a clip in the field `param`."""
    try:
        yield
    except TooLargeError:
        raise _too_long(param, limit_s) from None
    except InvalidRequestError as error:
        error.param = param
        raise


async def _open(content: bytes, filename: str, limit_s: float) -> Recording:
    return await asyncio.to_thread(Recording, io.BytesIO(content), filename, longest_s=limit_s)


def _too_long(param: str, limit_s: float) -> InvalidRequestError:
    message = f"The clip is too long: it may last up to {limit_s:g} s."
    return InvalidRequestError(message, param=param, code="audio_too_long")
