"""Encodes a whole file in one of the speech route's formats."""

import contextlib
from collections.abc import Iterable
from typing import BinaryIO

from voxfleet_gateway.audio.encoding import FileEncoder
from voxfleet_gateway.audio.samples import Samples
from voxfleet_shared.formats import AudioFormat


def encode_whole(format: AudioFormat, blocks: Iterable[Samples], file: BinaryIO) -> None:
    with contextlib.closing(FileEncoder(format, file)) as writer:
        for block in blocks:
            writer.write(block)
