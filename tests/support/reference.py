"""Tiny checkpoints in each family's real layout, and what upstream's code makes of them.

They are not part of this repository. A family's folder holds `checkpoint/`, `cases.json`,
`expected.safetensors` and `full_size.json`, the real models' settings and tensor shapes.
"""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

FOLDER = Path(
    os.environ.get("MODEL_REFERENCES") or Path(__file__).resolve().parents[3] / "shared/reference"
)


def cases(family: str) -> dict[str, Any]:
    return json.loads((FOLDER / family / "cases.json").read_bytes())


def full_size(family: str) -> dict[str, Any]:
    return json.loads((FOLDER / family / "full_size.json").read_bytes())


def expected(family: str) -> dict[str, NDArray[np.float32]]:
    return load_file(FOLDER / family / "expected.safetensors")


def samples(family: str, audio: Mapping[str, Any]) -> NDArray[np.float32]:
    """A case's audio: a recording from `start` on, cut or repeated to length, or else silence."""
    length = audio["num_samples"] if "num_samples" in audio else audio["samples"]
    name = audio.get("file") or audio.get("clip")
    if not name:
        return np.zeros(length, np.float32)
    made = np.resize(_recording(FOLDER / family / name)[audio.get("start", 0) :], length)
    made[audio.get("zero_from", length) :] = 0
    return made


@functools.cache
def _recording(path: Path) -> NDArray[np.float32]:
    import av  # A bare GPU host may lack it, and needs the rest of this module.

    with av.open(path) as file:
        integers = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    return integers.astype(np.float32) / 32768
