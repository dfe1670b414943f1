"""Exports transformers' Parakeet in the layout that onnx-asr reads, and quantises it to int8.

onnx-asr's own files are exported from NeMo. These have the same inputs and outputs, and share no
code with our Parakeet.
"""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import ParakeetForTDT


class _PointwiseAsLinear(nn.Module):
    """ONNX Runtime's dynamic int8 is fast for matrix products, and slow for convolutions."""

    def __init__(self, conv: nn.Conv1d) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(conv.weight[..., 0]), conv.bias

    def forward(self, states: Tensor) -> Tensor:
        return nn.functional.linear(states.transpose(1, 2), self.weight, self.bias).transpose(1, 2)


class _OncePerBatch(nn.Module):
    """transformers projects the same positions for each row of a batch, where NeMo does it once."""

    def __init__(self, projection: nn.Module) -> None:
        super().__init__()
        self.projection = projection

    def forward(self, positions: Tensor) -> Tensor:
        return self.projection(positions[:1]).expand(positions.shape[0], -1, -1)


class _Encoder(nn.Module):
    def __init__(self, model: ParakeetForTDT) -> None:
        super().__init__()
        self.encoder, self.projector = model.encoder, model.encoder_projector
        for layer in self.encoder.layers:
            layer.conv.pointwise_conv1 = _PointwiseAsLinear(layer.conv.pointwise_conv1)
            layer.conv.pointwise_conv2 = _PointwiseAsLinear(layer.conv.pointwise_conv2)
            layer.self_attn.relative_k_proj = _OncePerBatch(layer.self_attn.relative_k_proj)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, mels, frames] -> [batch, width, positions], and each row's positions."""
        mask = torch.arange(features.shape[2]) < lengths[:, None]
        encoded = self.encoder(features.transpose(1, 2), mask)
        states = self.projector(encoded.last_hidden_state)
        return states.transpose(1, 2), encoded.attention_mask.long().sum(-1)


class _DecoderJoint(nn.Module):
    def __init__(self, model: ParakeetForTDT) -> None:
        super().__init__()
        self.decoder, self.joint = model.decoder, model.joint

    def forward(
        self, encoded: Tensor, token: Tensor, length: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, ...]:
        """One step. onnx-asr sends `length`, so it is returned to keep it in the graph."""
        output, state = self.decoder.lstm(self.decoder.embedding(token), (hidden, cell))
        logits = self.joint(self.decoder.decoder_projector(output), encoded.transpose(1, 2))
        return logits, length, *state


def export(source: Path, folder: Path) -> None:
    model = ParakeetForTDT.from_pretrained(source, attn_implementation="eager")
    config, mels = model.config, model.config.encoder_config.num_mel_bins
    state = torch.zeros(config.num_decoder_layers, 1, config.decoder_hidden_size)
    _write_int8(
        _DecoderJoint(model),
        folder / "decoder_joint-model.int8.onnx",
        {
            "encoder_outputs": torch.zeros(1, config.decoder_hidden_size, 1),
            "targets": torch.tensor([[0]]),
            "target_length": torch.tensor([1]),
            "input_states_1": state,
            "input_states_2": state.clone(),
        },
        ["outputs", "prednet_lengths", "output_states_1", "output_states_2"],
    )
    _write_int8(
        _Encoder(model),
        folder / "encoder-model.int8.onnx",
        {"audio_signal": torch.zeros(2, mels, 40), "length": torch.tensor([40, 20])},
        ["outputs", "encoded_lengths"],
        dynamic_axes={"audio_signal": [0, 2], "length": [0]},
    )
    piece = Tokenizer.from_file(str(source / "tokenizer.json")).id_to_token
    pieces = [*map(piece, range(config.blank_token_id)), "<blk>"]
    vocabulary = "".join(f"{text} {token}\n" for token, text in enumerate(pieces))
    (folder / "vocab.txt").write_text(vocabulary, encoding="utf-8")
    (folder / "config.json").write_text(json.dumps({"features_size": mels}))


def _write_int8(
    module: nn.Module,
    path: Path,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    dynamic_axes: Mapping[str, Sequence[int]] | None = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        exact = Path(scratch, "float32.onnx")
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            str(exact),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=dynamic_axes,
            dynamo=False,  # Tracing takes a fraction of the time.
        )
        quantize_dynamic(
            exact,
            path,
            op_types_to_quantize=["MatMul", "LSTM"],
            per_channel=True,
            reduce_range=True,  # Without VNNI, sums of full-range products saturate.
            weight_type=QuantType.QInt8,
        )
