"""Encodes a whole file in one of the speech route's formats."""

import contextlib
from collections.abc import Iterable
from typing import BinaryIO

from voxfleet_gateway.audio.encoding import AudioFormat, FileEncoder
from voxfleet_gateway.audio.samples import Samples


def encode_whole(format: AudioFormat, blocks: Iterable[Samples], file: BinaryIO) -> None:
    with contextlib.closing(FileEncoder(format, file)) as writer:
        for block in blocks:
            writer.write(block)
