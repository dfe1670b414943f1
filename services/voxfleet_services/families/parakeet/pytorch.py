"""Loads Parakeet's networks in PyTorch, to run them there or to export them for ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.parakeet.config import MAX_FRAMES, STFT_SAMPLES, ParakeetConfig
from voxfleet_services.families.parakeet.conformer import NormalisedLogMel, ParakeetEncoder
from voxfleet_services.families.parakeet.transducer import Joint, Predictor
from voxfleet_services.nn.batching import BatchedLayers, BatchLimits, batch_by_length
from voxfleet_services.nn.cpu_kernels import replace_linears
from voxfleet_services.nn.loading import (
    TorchStep,
    choose_accurate_dtype,
    load_network,
    read_network,
    to_device,
    to_host,
)
from voxfleet_services.nn.onnx_model import Array
from voxfleet_services.runtime import Runtime

_CPU_LIMITS = BatchLimits(frames=4 * MAX_FRAMES, padding=8)
_GPU_LIMITS = BatchLimits(frames=32 * MAX_FRAMES, padding=MAX_FRAMES)


class BatchedEncoder:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = ParakeetConfig.read(checkpoint)
        self.dtype = choose_accurate_dtype(runtime)
        self._network = load_network(
            lambda: ParakeetEncoder(config), checkpoint, "", runtime, self.dtype
        )
        self._network.project_positions()
        self._log_mel = NormalisedLogMel(config.encoder_config.num_mel_bins).to(runtime.device)
        self._precision = getattr(torch, self.dtype)
        self._layers = BatchedLayers(
            self._network.attend, MAX_FRAMES, config.encoder_config.hidden_size
        )
        self._layers.capture(runtime, self._precision)
        self._limits = _CPU_LIMITS if runtime.on_cpu else _GPU_LIMITS
        self._device = runtime.device

    @torch.inference_mode()
    def __call__(self, clips: Sequence[Array]) -> list[Array]:
        """Each is [hops, STFT samples], and gives [frames, joint width]."""
        mels = (self._log_mel(to_device(hops, self._device)) for hops in clips)
        inputs = [self._network.embed(mel.to(self._precision))[0] for mel in mels]
        states: dict[int, torch.Tensor] = {}
        for batch in batch_by_length([len(x) for x in inputs], self._limits):
            lengths = [len(inputs[index]) for index in batch]
            padded = self._layers([inputs[index] for index in batch], lengths).float()
            states |= {index: padded[row, : lengths[row]] for row, index in enumerate(batch)}
        return to_host([states[index] for index in range(len(inputs))])


def load_decoder(checkpoint: Checkpoint, runtime: Runtime) -> tuple[TorchStep, TorchStep]:
    """The predictor and the joint network. They are too small to gain from half precision."""
    config = ParakeetConfig.read(checkpoint)
    dtype = choose_accurate_dtype(replace(runtime, dtype="float32"))
    predictor = load_network(lambda: Predictor(config), checkpoint, "decoder.", runtime, dtype)
    predictor.fuse_gates()
    joint = load_network(lambda: Joint(config), checkpoint, "joint.", runtime, dtype)
    return TorchStep(predictor, runtime), TorchStep(joint, runtime)


def export_networks(checkpoint: Checkpoint, folder: Path) -> None:
    from voxfleet_services.nn.onnx_export import Int8Linear, export

    config = ParakeetConfig.read(checkpoint)
    encoder = read_network(lambda: ParakeetEncoder(config), checkpoint, "")
    encoder.project_positions()
    replace_linears(encoder, lambda it: Int8Linear(it.weight, it.bias))
    export(
        nn.Sequential(NormalisedLogMel(config.encoder_config.num_mel_bins), encoder),
        {"hops": (torch.zeros(403, STFT_SAMPLES), [0])},
        folder / "encoder.onnx",
        encoder.layers,
        {"x": (torch.zeros(1, 51, config.encoder_config.hidden_size), [1])},
        stages=8,
    )

    predictor = read_network(lambda: Predictor(config), checkpoint, "decoder.")
    predictor.fuse_gates()
    joint = read_network(lambda: Joint(config), checkpoint, "joint.")
    for network in (predictor, joint):
        replace_linears(network, lambda it: Int8Linear(it.weight, it.bias, per_row=True))
    rows, width = 3, config.decoder_hidden_size
    tokens = torch.zeros(rows, dtype=torch.long)
    state = torch.zeros(rows, 2 * config.num_decoder_layers, width)
    export(predictor, {"tokens": (tokens, [0]), "state": (state, [0])}, folder / "predictor.onnx")
    inputs = {name: (torch.zeros(rows, width), [0]) for name in ("frames", "predictions")}
    export(joint, inputs, folder / "joint.onnx")
