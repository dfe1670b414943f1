"""Clips: audio that a model takes whole, with no cutting and no voice detection."""

import asyncio
from typing import BinaryIO

import numpy as np

from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.levels import Samples
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE

_BLOCK_SAMPLES = 10 * SAMPLE_RATE


async def read_clip(
    file: BinaryIO, filename: str, param: str, limit_s: float, rate: int = SAMPLE_RATE
) -> Samples:
    """Decoding stops as soon as the clip is too long."""
    blocks = []
    try:
        recording = await asyncio.to_thread(Recording, file, filename, rate)
        steps = recording.blocks(_BLOCK_SAMPLES)
        while (block := await asyncio.to_thread(next, steps, None)) is not None:
            blocks.append(block)
            if recording.decoded_seconds > limit_s:
                raise InvalidRequestError(
                    f"The clip is too long: it may last up to {limit_s:g} s.",
                    code="audio_too_long",
                )
    except InvalidRequestError as error:
        error.param = param
        raise
    return np.concatenate(blocks)
