"""Loads the flow and HiFT, each from its own file and in a dtype that is accurate enough."""

from dataclasses import replace

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import (
    FLOW_FILE,
    HIFT_FILE,
    FlowConfig,
    HiftConfig,
    with_weights,
)
from voxfleet_services.families.cosyvoice2.flow.network import Flow
from voxfleet_services.families.cosyvoice2.hift import Hift, fold_weight_norm
from voxfleet_services.nn.loading import choose_accurate_dtype, load_network
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import Dtype
from voxfleet_shared.errors import SetupError

_TRAINING_PREFIX = "generator."
"""A fine-tuned vocoder is stored under this, beside its discriminator."""


def flow_dtype(runtime: Runtime) -> Dtype:
    if runtime.dtype == "int8":
        raise SetupError("CosyVoice2's vocoder cannot run in int8: set its dtype to float32")
    return _float32(runtime) if runtime.dtype == "auto" else choose_accurate_dtype(runtime)


def load_flow(config: FlowConfig, checkpoint: Checkpoint, runtime: Runtime) -> Flow:
    def build() -> Flow:
        return Flow(config, before_step=runtime.between_steps)

    stored = with_weights(checkpoint, FLOW_FILE)
    return load_network(build, stored, "", runtime, flow_dtype(runtime))


def load_hift(config: HiftConfig, checkpoint: Checkpoint, runtime: Runtime) -> Hift:
    """Always in float32: an error in the pitch adds up in the phase of all that follows."""
    stored = with_weights(checkpoint, HIFT_FILE)
    is_fine_tuned = any(name.startswith(_TRAINING_PREFIX) for name in stored.shapes())
    prefix = _TRAINING_PREFIX if is_fine_tuned else ""
    hift = load_network(lambda: Hift(config), stored, prefix, runtime, _float32(runtime))
    fold_weight_norm(hift)
    return hift


def _float32(runtime: Runtime) -> Dtype:
    """Choosing it also checks the device and turns TF32 off."""
    return choose_accurate_dtype(replace(runtime, dtype="float32"))
