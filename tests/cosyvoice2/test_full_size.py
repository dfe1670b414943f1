"""The published model's settings and tensor shapes, on the meta device in the place of a GPU.

As on a GPU, a tensor that was left on the CPU is an error there.
"""

from dataclasses import dataclass, field

import pytest
import torch

from tests.cosyvoice2 import model
from tests.support import reference
from tests.support.needs import references
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2 import flow
from voxfleet_services.families.cosyvoice2.config import CosyVoice2Config
from voxfleet_services.families.cosyvoice2.synthesis import Synthesiser, load_flow, load_hift


@dataclass(frozen=True)
class Listing(Checkpoint):
    asked: dict = field(default_factory=dict)

    def shapes(self):
        return {}

    def tensors(self, shapes):
        self.asked.update({name: list(shape) for name, shape in shapes.items()})
        return {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}


def istft(spectrum, _size, chunk, window):
    """The real one looks at its window's values, and the meta device has none."""
    assert window.device == spectrum.device
    return window.new_empty(chunk * (spectrum.shape[1] - 1))


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


@pytest.mark.parametrize(("part", "load"), [("flow", load_flow), ("hift", load_hift)])
def test_a_network_takes_the_whole_of_its_file(part, load):
    references(model.FAMILY)
    real = reference.full_size(model.FAMILY)
    decoder = real["hyperparameters"]["flow"]["decoder"]
    decoder["cfm_params"] = {"content": decoder["cfm_params"]}  # As the YAML nests it.
    config = CosyVoice2Config.model_validate(real["hyperparameters"])
    checkpoint = Listing(None, "listing", None)
    load(getattr(config, part), checkpoint, model.runtime(device="meta"))
    assert checkpoint.asked == real["shapes"][part]


def test_a_gpu_computes_in_full_float32_and_keeps_every_tensor_until_the_result(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cpu", lambda it: torch.zeros_like(it, device="cpu"))
    monkeypatch.setattr(torch, "istft", istft)
    monkeypatch.setattr(flow, "TIMES", [0, 1])  # The meta device is slow, and steps are alike.
    backends = torch.backends.cuda.matmul, torch.backends.cudnn
    for backend in backends:
        backend.allow_tf32 = True
    synthesiser = Synthesiser(model.checkpoint(), model.runtime(device="meta"))
    first = model.vocode(synthesiser, model.voice(), [0] * 40, None, is_last=False, seed=0)
    last = model.vocode(synthesiser, model.voice(), [0] * 40, first.state, is_last=True, seed=0)
    assert len(first.samples) + len(last.samples) == 960 * 40
    assert synthesiser.variant == "float32"
    assert not any(backend.allow_tf32 for backend in backends)
