"""The published models' settings and tensor shapes, on the meta device in the place of a GPU.

As on a GPU, a tensor that was left on the CPU is an error there.
"""

from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

from tests.support import reference
from tests.support.needs import references
from tests.towers.models import DOTS, FUN, MOSS, ULTRAVOX, each_model
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import AudioClip


@dataclass(frozen=True)
class Listing(Checkpoint):
    config: dict = field(default_factory=dict)
    listed: dict = field(default_factory=dict)
    asked: dict = field(default_factory=dict)

    def has(self, name):
        return name == "config.json"

    def read_json(self, name):
        return self.config

    def shapes(self):
        return self.listed

    def tensors(self, shapes):
        self.asked.update({name: list(shape) for name, shape in shapes.items()})
        return {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}


def listing(config, tensors=None, **parts):
    return Listing(None, "listing", None, parts, config=config, listed=tensors or {})


def full_size(model):
    references(model.family)
    return reference.full_size(model.family)


def under(tensors, *prefixes):
    return {name: shape for name, shape in tensors.items() if name.startswith(prefixes)}


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_moss_takes_all_but_the_decoder():
    real = full_size(MOSS)
    checkpoint = listing(real["config"])
    MOSS.load(checkpoint, device="meta")
    assert checkpoint.asked | under(real["tensors"], "model.language_model.") == real["tensors"]


def test_ultravox_takes_the_whole_of_each_release():
    for real in full_size(ULTRAVOX)["models"].values():
        whisper = listing(real.get("audio_model_config"))
        parts = {"tower": whisper} if real["config"]["audio_model_id"] else {}
        decoder = listing(real["text_model_config"])
        checkpoint = listing(real["config"], real["tensors"], decoder=decoder, **parts)
        ULTRAVOX.load(checkpoint, device="meta")
        assert checkpoint.asked == real["tensors"]
        assert whisper.asked == real.get("audio_model_tensors", {})


@pytest.mark.parametrize("mode", ["replace", "add"])
def test_fun_audio_chat_takes_only_what_its_mode_needs(mode):
    real = full_size(FUN)
    real["config"]["audio_config"]["continuous_features_mode"] = mode
    unused = real["unused_for_input_in_replace_mode"]
    if mode == "add":
        unused = ["continuous_audio_tower.audio_bos_eos_token.weight"]
    checkpoint = listing(real["config"])
    FUN.load(checkpoint, device="meta")
    tower = under(real["tensors"], *real["prefixes"]["audio_tower"])
    assert checkpoint.asked == {name: tower[name] for name in tower.keys() - unused}


def test_dots_takes_its_whole_shard():
    real = full_size(DOTS)
    checkpoint = listing(real["config"])
    DOTS.load(checkpoint, device="meta")
    assert checkpoint.asked == real["tensors"]


@each_model
def test_a_gpu_computes_in_bfloat16_and_keeps_every_tensor_until_the_result(model, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cpu", lambda it: torch.zeros_like(it, device="cpu"))
    tower = model.load(device="meta")
    results = tower.encode([AudioClip(np.zeros(samples, np.float32)) for samples in (100, 490_000)])
    assert tower.variant == "bfloat16"
    assert [len(result["embeddings"]) > 1 for result in results] == [False, True]


def test_float32_on_a_gpu_is_not_rounded_to_tf32():
    checkpoint = MOSS.checkpoint()
    backends = torch.backends.cuda.matmul, torch.backends.cudnn
    for backend in backends:
        backend.allow_tf32 = True
    MOSS.load(checkpoint, device="meta", dtype="float32")
    assert not any(backend.allow_tf32 for backend in backends)
