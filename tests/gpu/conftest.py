"""A test that takes `graphs` runs twice: with a stand-in for CUDA graphs, and with real ones."""

from dataclasses import dataclass, field

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from voxfleet_services.nn import cuda_graphs

_aten = torch.ops.aten
_THROUGH_THE_HOST = {_aten.item, _aten.is_nonzero, _aten.lift_fresh, _aten.lift_fresh_copy}
_BY_VALUE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class CaptureRules(TorchDispatchMode):
    """Refuses what a capture does: reading a value, or making a tensor of the host's data."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket in _THROUGH_THE_HOST or _BY_VALUE.intersection(operator.tags):
            raise RuntimeError(f"{operator} is not permitted when stream is capturing")
        return operator(*args, **kwargs or {})


def fake_recorder(step):
    """Runs a step again where CUDA would replay it, the first time under a capture's rules."""
    rules = [CaptureRules()]

    def replay():
        if not rules:
            return step()
        with rules.pop():
            return step()

    return replay


@dataclass
class Graphs:
    device: str
    captured: list = field(default_factory=list)
    replayed: list = field(default_factory=list)
    """The shape of each replay's output."""

    def watching(self, record):
        def recorder(step):
            launch = record(step)
            self.captured.append(launch)

            def replay():
                self.replayed.append((output := launch()).shape)
                return output

            return replay

        return record and recorder


@pytest.fixture(params=["cpu", "cuda"])
def graphs(request, monkeypatch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    watched, real = Graphs(request.param), cuda_graphs.recorder_for

    def recorder_for(runtime):
        is_fake = runtime.on_cpu and runtime.cuda_graphs
        return watched.watching(fake_recorder if is_fake else real(runtime))

    monkeypatch.setattr(cuda_graphs, "recorder_for", recorder_for)
    return watched
