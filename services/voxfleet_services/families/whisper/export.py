"""Quantises Whisper's networks to int8, and exports them for `int8` to run.

Every input is scaled row by row. A few of Whisper's positions are far larger than the rest, which
would round to almost nothing under one scale. Weights stay mapped from the checkpoint until they
are quantised, so no network is ever held in float32.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.network import Aligner, read_decoder
from voxfleet_services.families.whisper.pytorch import ENCODER_PREFIX
from voxfleet_services.nn.config import FFT_SAMPLES
from voxfleet_services.nn.loading import read_network
from voxfleet_services.nn.logmel import LogMel
from voxfleet_services.nn.onnx_export import Inputs, Int8Linear, export
from voxfleet_services.nn.whisper_blocks import WhisperEncoder


class _SpectrumEncoder(nn.Module):
    def __init__(self, encoder: WhisperEncoder) -> None:
        super().__init__()
        self.log_mel, self.encoder = LogMel(encoder.conv1.in_channels), encoder

    def forward(
        self, power: Tensor, stem_rows: Tensor, positions: Tensor, score_bias: Tensor
    ) -> Tensor:
        mel = self.log_mel.normalise(self.log_mel.filter(power.T))
        x = self.encoder.embed_some(mel[None], stem_rows, positions)
        return self.encoder.attend(x, score_bias[None, None, None])[0]


def export_encoder(checkpoint: Checkpoint, folder: Path) -> None:
    config = WhisperConfig.read(checkpoint)
    encoder = read_network(
        lambda: WhisperEncoder(config), checkpoint, ENCODER_PREFIX, Tensor.detach
    )
    _quantise(encoder, "layers.0.self_attn")  # That alone would double the error.
    rows = 11
    inputs: Inputs = {
        "power": (torch.zeros(26, FFT_SAMPLES // 2 + 1), [0]),
        "stem_rows": (torch.zeros(rows, dtype=torch.long), [0]),
        "positions": (torch.zeros(rows, dtype=torch.long), [0]),
        "score_bias": (torch.zeros(rows), [0]),
    }
    layer_inputs: Inputs = {
        "x": (torch.zeros(1, rows, config.d_model), [1]),
        "score_bias": (torch.zeros(1, 1, 1, rows), [3]),
    }
    export(
        _SpectrumEncoder(encoder),
        inputs,
        folder / "encoder.onnx",
        encoder.layers,
        layer_inputs,
        stages=8,
    )


def export_decoder(checkpoint: Checkpoint, folder: Path) -> None:
    config = WhisperConfig.read(checkpoint)
    decoder, output_layer = read_decoder(checkpoint, config, Tensor.detach)
    tables = dict.fromkeys([decoder.embed_tokens.weight, output_layer.proj_out.weight])
    np.save(folder / "embeddings.npy", torch.stack([it.half() for it in tables]).numpy())
    del decoder.embed_tokens

    tokens, batch, past, rows, width = 3, 2, 5, 11, config.d_model
    _quantise(output_layer)
    hidden: Inputs = {"hidden": (torch.zeros(batch, width), [0])}
    export(output_layer, hidden, folder / "output_layer.onnx")

    inputs: Inputs = {
        "head": (torch.zeros(1, dtype=torch.long), []),
        "queries": (torch.zeros(tokens, width // config.decoder_attention_heads), [0]),
        "states": (torch.zeros(rows, width), [0]),
    }
    export(Aligner(decoder), inputs, folder / "aligner.onnx")

    def kv_cache(layers: int) -> Inputs:
        return {f"past{n}": (torch.zeros(past, batch, width), [0, 1]) for n in range(2 * layers)}

    x = {"x": (torch.zeros(tokens, batch, width), [0, 1])}
    positions = {"positions": (torch.arange(tokens), [0])}
    mask = {"mask": (torch.zeros(tokens, past + tokens), [0, 1])}
    encoded = {
        "states": (torch.zeros(batch, rows, width), [0, 1]),
        "score_bias": (torch.zeros(batch, 1, rows), [0, 2]),
    }
    _quantise(decoder, "encoder_attn.k_proj", "encoder_attn.v_proj")  # Used head by head.
    inputs = {**x, **positions, **mask, **encoded, **kv_cache(config.decoder_layers)}
    layer_inputs = {**x, **mask, **kv_cache(1), **encoded}
    export(decoder, inputs, folder / "text_decoder.onnx", decoder.layers, layer_inputs)


def _quantise(network: nn.Module, *in_float32: str) -> None:
    """Replace the linear layers, except those whose names contain any of `in_float32`."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear) and not any(part in name for part in in_float32):
            network.set_submodule(name, Int8Linear(layer.weight, layer.bias, per_row=True))
    network.float()
