"""A voice is one of a model's own, or a sample for a model that clones."""

import functools
import io
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.tts.frontend.languages import scripts_for
from voxfleet_shared.messages import ModelCard, Role

STARTER_TRANSCRIPT = "It was a bright morning, and the people in the village were already at work."


@dataclass(frozen=True, eq=False)
class Sample:
    samples: Samples
    """At `OUTPUT_RATE`."""
    transcript: str
    """Empty if it is not known."""


@dataclass(frozen=True)
class Voice:
    name: str
    model: ServedModel
    languages: tuple[str, ...]
    sample: Sample | None = None
    is_stock: bool = False

    @functools.cached_property
    def scripts(self) -> set[str]:
        return {script for language in self.languages for script in scripts_for(language)}


def clones(card: ModelCard) -> bool:
    return Role.SPEECH_TOKENS in card.roles


@functools.cache
def starter(kind: str) -> Sample:
    """A model that clones has no voices of its own, so OpenAI's names get Piper's."""
    file = io.BytesIO((files(__package__) / "starters" / f"{kind}.opus").read_bytes())
    blocks = Recording(file, rate=OUTPUT_RATE).blocks(OUTPUT_RATE)
    return Sample(np.concatenate(list(blocks)), STARTER_TRANSCRIPT)
