"""Chooses a dtype, loads weights onto a device, and copies data between it and the host."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.devices import cpu_has_bfloat16
from voxfleet_shared.config import Dtype
from voxfleet_shared.errors import SetupError

N = TypeVar("N", bound=nn.Module)


def choose_dtype(runtime: Runtime) -> Dtype:
    """The configured floating-point type, or else the fastest that the device has in hardware."""
    _require_device(runtime)
    if runtime.dtype == "int8":
        raise SetupError("an int8 encoder needs a CPU; set dtype for the decoder's role alone")
    if runtime.dtype != "auto":
        return runtime.dtype
    if not runtime.on_cpu:
        return "float16"
    return "bfloat16" if cpu_has_bfloat16() else "float32"


def choose_accurate_dtype(runtime: Runtime) -> Dtype:
    """The dtype for an encoder whose output must match what its decoder was trained on."""
    _require_device(runtime)
    if runtime.dtype == "int8":
        raise SetupError(
            "this model's encoder cannot run in int8: set its dtype to float32 or bfloat16"
        )
    if runtime.dtype == "auto":
        return "float32" if runtime.on_cpu else "bfloat16"
    if runtime.dtype == "float32" and not runtime.on_cpu:
        # TF32 rounds the factors of a product to ten bits.
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return runtime.dtype


def load_network(
    build: Callable[[], N], checkpoint: Checkpoint, prefix: str, runtime: Runtime, dtype: Dtype
) -> N:
    """Build a network and load it. Only the tensors under `prefix` that it needs are read."""
    if not runtime.on_cpu:
        # cuDNN's attention compiles a kernel for each new length. The other fused kernels do not.
        torch.backends.cuda.enable_cudnn_sdp(False)
    precision = getattr(torch, dtype)
    network = read_network(
        build, checkpoint, prefix, lambda it: it.to(runtime.device, precision, copy=True)
    )
    if runtime.on_cpu:  # An encoder's pass takes seconds there, so each layer counts as a step.
        for layer in getattr(network, "layers", ()):
            layer.register_forward_pre_hook(lambda *_: runtime.between_steps())
    return network


def read_network(
    build: Callable[[], N],
    checkpoint: Checkpoint,
    prefix: str,
    convert: Callable[[Tensor], Tensor] = Tensor.float,
) -> N:
    """Unless `convert` copies them, the weights stay mapped from their file."""
    with torch.device("meta"), _Uninitialised():
        network = build()
    shapes = {prefix + name: tensor.shape for name, tensor in network.state_dict().items()}
    stored = checkpoint.tensors(shapes)
    weights = {name.removeprefix(prefix): convert(tensor) for name, tensor in stored.items()}
    network.load_state_dict(weights, assign=True)
    return network.eval().requires_grad_(False)


class _Uninitialised(TorchFunctionMode):
    """Skips an embedding's random values, for which the meta device would import torch._dynamo."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kwargs["tensor"] if func is nn.init.normal_ else func(*args, **kwargs or {})


class TorchStep:
    """Runs a network on NumPy arrays, as `ExportedNetwork` does."""

    def __init__(self, network: nn.Module, runtime: Runtime) -> None:
        self._network = network
        self._runtime = runtime

    @torch.inference_mode()
    def __call__(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        self._runtime.between_steps()
        return to_host(self._network(*(to_device(it, self._runtime.device) for it in inputs)))


def _require_device(runtime: Runtime) -> None:
    if not runtime.on_cpu and not torch.cuda.is_available():
        raise SetupError("this build of PyTorch cannot use the GPU: install the vllm extra")


def to_device(array: NDArray[Any], device: str | torch.device) -> Tensor:
    """A copy to a GPU is asynchronous, through pinned memory."""
    if torch.device(device).type != "cuda":
        return torch.tensor(array, device=device)
    # PyTorch does not reuse the pinned block until the copy has been made.
    return torch.tensor(array).pin_memory().to(device, non_blocking=True)


def to_host(tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """The tensors must be on one device, which is synchronised once."""
    if not tensors or not tensors[0].is_cuda:
        return [tensor.cpu().numpy() for tensor in tensors]
    pinned = [
        torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(
            tensor, non_blocking=True
        )
        for tensor in tensors
    ]
    # Waiting for the whole device would break a graph capture in another thread.
    torch.cuda.current_stream(tensors[0].device).synchronize()
    return [tensor.numpy() for tensor in pinned]
