"""Conversations between Piper's voices, and the real speaker network."""

import functools

from tests.support.audio import speak
from tests.support.diarization import dialogue
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import ModelConfig, Settings

LINES = (
    "Good morning, and thank you all for coming to the meeting today.",
    "I have read the report, and the numbers look better than last year.",
    "We should talk about the new office before anybody has to leave.",
    "The train was late again, so please tell me what I have missed.",
    "Nothing has been decided yet, because we were waiting for you.",
    "Then let us start with the budget and finish with the holidays.",
)


def conversation(*voices):
    """Samples and turns. The voices take the lines in order."""
    return dialogue((voice, speak(line, voice)) for voice, line in zip(voices, LINES, strict=False))


@functools.cache
def speaker_model(source="resemblyzer", family=None, segmentation=None):
    config = ModelConfig(source=[source], family=family, segmentation_source=segmentation)
    return locate(config, Settings().cache_dir)


def tower_of(model):
    return model.family.load_tower(model.checkpoint, Runtime())
