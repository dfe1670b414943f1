"""The reference checkpoint, altered copies of it, and what upstream's code makes of it."""

import functools
import shutil
from dataclasses import replace

import numpy as np
import torch

from tests.support import reference
from tests.support.needs import references
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import CosyVoice2Config
from voxfleet_services.families.cosyvoice2.flow import FlowInput
from voxfleet_services.families.cosyvoice2.synthesis import Synthesiser, TokenChunk, load_hift
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores

FAMILY = "cosyvoice2"

_expected = functools.cache(reference.expected)


def checkpoint():
    return Checkpoint(references(FAMILY) / "checkpoint", "tiny", cache_dir=None)


def config():
    return CosyVoice2Config.read(checkpoint())


def runtime(**settings):
    # On networks this small, a second thread only waits for the first.
    return Runtime(cores=Cores(1), **settings)


def copy(folder):
    """A checkpoint that may be written to."""
    original = checkpoint()
    for path in filter(lambda each: each.is_file(), original.folder.iterdir()):
        shutil.copyfile(path, folder / path.name)
    return replace(original, folder=folder, cache_dir=folder / "cache")


@functools.cache
def hift():
    return load_hift(config().hift, checkpoint(), runtime())


@functools.cache
def synthesiser(*noise):
    """It keeps nothing between calls, so the tests share it."""
    return Synthesiser(checkpoint(), runtime(), *noise)


def rewrite_tensors(path, change):
    torch.save(change(torch.load(path, weights_only=True)), path)


@functools.cache
def cases():
    references(FAMILY)
    return reference.cases(FAMILY)


def expected(name):
    references(FAMILY)
    return _expected(FAMILY)[name]


def tensor(name):
    return torch.tensor(expected(name))


def voice(tokens=44):
    """The reference voice, or a shorter one that is quicker to speak with."""
    return {
        "tokens": expected("voice.tokens")[:tokens],
        "mel": expected("voice.mel")[: 2 * tokens],
        "speaker": expected("voice.embedding"),
    }


def vocode(synthesiser, *fields, **named):
    [alone] = synthesiser.synthesise([TokenChunk(*fields, **named)])
    return alone


def flow_inputs(device="cpu"):
    """By the name of the spectrogram that upstream makes of each."""

    def made(tokens=80, prompt=44, **fields):
        ids = torch.cat([tensor("voice.tokens")[:prompt], tensor("flow.tokens")[:tokens]])
        tensors = ids, tensor("voice.mel")[: 2 * prompt], tensor("voice.embedding")
        return FlowInput(*(each.to(device) for each in tensors), **fields)

    return {
        "flow.mel_first_chunk": made(tokens=34, lookahead=3, chunked=True),
        "flow.mel": made(),
        "flow.mel_no_prompt": made(tokens=30, prompt=0),
        "flow.mel_chunk_masked": made(chunked=True),
    }


def table_noise(_seed, _offset, shape):
    """What the references were made with, in the place of the vocoder's random noise."""
    return np.resize(expected("hift.noise_table"), shape)


def assert_matches(actual, name, tolerance):
    """`tolerance` is the name of one in cases.json."""
    allowed = cases()["tolerance"][tolerance]["allow"]
    np.testing.assert_allclose(np.asarray(actual), expected(name), 0, allowed, strict=True)
