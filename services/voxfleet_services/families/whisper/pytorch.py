"""Whisper in PyTorch: the encoder on a GPU or in floating point, and the float32 CPU decoder."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.cpu import DecoderNetworks
from voxfleet_services.families.whisper.decoders.network import Aligner, read_decoder
from voxfleet_services.families.whisper.thinning import ThinnedPadding
from voxfleet_services.nn import cpu_kernels
from voxfleet_services.nn.config import FRAMES_PER_POSITION
from voxfleet_services.nn.cuda_graphs import GraphedForward, batch_buckets
from voxfleet_services.nn.loading import (
    TorchStep,
    choose_dtype,
    load_network,
    to_device,
    to_host,
)
from voxfleet_services.nn.logmel import LogMel
from voxfleet_services.nn.onnx_model import Array
from voxfleet_services.nn.whisper_blocks import WhisperEncoder
from voxfleet_services.runtime import Runtime

ENCODER_PREFIX = "model.encoder."
_LENGTH_STEP = 32
"""oneDNN compiles its kernels for each new length, which costs more than a little padding."""


class TorchEncoder:
    def __init__(self, checkpoint: Checkpoint, config: WhisperConfig, runtime: Runtime) -> None:
        self.dtype = choose_dtype(runtime)
        self._network = load_network(
            lambda: WhisperEncoder(config), checkpoint, ENCODER_PREFIX, runtime, self.dtype
        )
        self._length_step = 1
        if cpu_kernels.prefers_onednn(self._network.conv1.weight):
            cpu_kernels.replace_linears(self._network, cpu_kernels.PackedLinear)
            self._length_step = _LENGTH_STEP
        self._captured = GraphedForward(self._network)
        self._log_mel = LogMel(config.num_mel_bins).to(runtime.device)
        # NumPy has no bfloat16, and normalised states fit float16 just as well.
        self._output_dtype = torch.float32 if self.dtype == "float32" else torch.float16
        self._positions = config.max_source_positions
        self._runtime = runtime

    def warm_up(self) -> None:
        stem = self._network.conv1
        mel = stem.in_channels, self._positions * FRAMES_PER_POSITION
        inputs = {size: ((size.rows, *mel),) for size in batch_buckets([self._positions])}
        self._captured.capture(self._runtime, stem.weight.dtype, inputs)

    @torch.inference_mode()
    def encode_full(self, clips: Sequence[Array]) -> list[Array]:
        mels = torch.stack([self._mel(samples, self._positions) for samples in clips])
        return list(self._to_numpy(self._captured(mels)))

    @torch.inference_mode()
    def encode_thinned(self, samples: Array, plan: ThinnedPadding) -> Array:
        stem_rows, positions, score_bias = (
            to_device(each, self._runtime.device)
            for each in (plan.stem_rows, plan.positions, plan.score_bias)
        )
        mel = self._mel(samples, self._round_up(plan.stem_positions))
        x = self._network.embed_some(mel[None], stem_rows, positions)
        spare = self._round_up(len(positions)) - len(positions)
        score_bias = F.pad(score_bias.to(x), (0, spare), value=-math.inf)
        states = self._network.attend(F.pad(x, (0, 0, 0, spare)), score_bias[None, None, None])
        return self._to_numpy(states[0, : len(positions)])

    def _round_up(self, positions: int) -> int:
        return positions + -positions % self._length_step

    def _mel(self, samples: Array, positions: int) -> Tensor:
        frames = positions * FRAMES_PER_POSITION
        mel: Tensor = self._log_mel(to_device(samples, self._runtime.device), frames)
        return mel.to(self._network.conv1.weight.dtype)

    def _to_numpy(self, states: Tensor) -> Array:
        return to_host([states.to(self._output_dtype)])[0]


def load_float32_decoder(checkpoint: Checkpoint, runtime: Runtime) -> DecoderNetworks:
    config = WhisperConfig.read(checkpoint)
    decoder, output_layer = read_decoder(checkpoint, config, Tensor.float)
    return DecoderNetworks(
        "float32",
        TorchStep(decoder, runtime),
        TorchStep(output_layer, runtime),
        TorchStep(Aligner(decoder), runtime),
        decoder.embed_tokens.weight.numpy(),
        output_layer.proj_out.weight.numpy(),
    )
