"""Converts a checkpoint's decoder to CTranslate2's format.

CTranslate2 will not load a Whisper without an encoder, but takes its input for encoder states
whenever the shape says so. It gets a placeholder that never runs, so the decoder worker holds only
the decoder's weights.
"""

import hashlib
from pathlib import Path
from typing import Any

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer

_FORMAT = 1


def convert_decoder(checkpoint: Checkpoint) -> Path:
    config = WhisperConfig.read(checkpoint)
    tokenizer = WhisperTokenizer(checkpoint, config)
    inputs = f"{_FORMAT} {config.model_dump_json()} {tokenizer.tokens}"
    name = f"ctranslate2-{hashlib.sha256(inputs.encode()).hexdigest()[:8]}"
    return checkpoint.derived(name, lambda to: _Converter(checkpoint, config).save(tokenizer, to))


class _Converter:
    def __init__(self, checkpoint: Checkpoint, config: WhisperConfig) -> None:
        # It imports torch, which finding a finished conversion does not need.
        from voxfleet_services.families.whisper.decoders.network import read_decoder

        self._config = config
        decoder, output_layer = read_decoder(checkpoint, config, lambda it: it.detach())
        self._weights = decoder.state_dict()
        if not config.tie_word_embeddings:
            self._weights |= output_layer.state_dict()

    def save(self, tokenizer: WhisperTokenizer, folder: Path) -> None:
        from ctranslate2.specs import WhisperSpec

        config = self._config
        spec = WhisperSpec(1, 1, config.decoder_layers, config.decoder_attention_heads)
        self._fill_placeholder(spec.encoder)
        self._fill_decoder(spec.decoder)
        spec.register_vocabulary(tokenizer.tokens)
        spec.config.suppress_ids = config.suppress_tokens or []
        spec.config.suppress_ids_begin = config.begin_suppress_tokens or []
        spec.config.lang_ids = sorted(tokenizer.languages.values())
        spec.config.alignment_heads = config.timing_heads
        spec.validate()
        spec.optimize()
        spec.save(str(folder))

    def _fill_placeholder(self, spec: Any) -> None:
        """Only two sizes matter, the input's and the output's: they tell states from features."""
        zeros = self._weights["layer_norm.weight"].new_zeros
        attention, feed_forward = spec.layer[0].self_attention, spec.layer[0].ffn
        spec.conv1.weight = spec.conv2.weight = zeros(16, self._config.num_mel_bins, 3)
        spec.position_encodings.encodings = zeros(16, 16)
        for linear in (*attention.linear, feed_forward.linear_0, feed_forward.linear_1):
            linear.weight = zeros(16, 16)
        for norm in (attention.layer_norm, feed_forward.layer_norm, spec.layer_norm):
            self._fill_norm(norm, "layer_norm")

    def _fill_decoder(self, spec: Any) -> None:
        spec.embeddings.weight = self._weights["embed_tokens.weight"]
        spec.projection.weight = self._weights.get("proj_out.weight", spec.embeddings.weight)
        spec.position_encodings.encodings = self._weights["embed_positions.weight"]
        self._fill_norm(spec.layer_norm, "layer_norm")
        for number, layer in enumerate(spec.layer):
            at = f"layers.{number}"
            # CTranslate2 fuses the projections that share an input.
            self._fill_attention(layer.self_attention, f"{at}.self_attn", ["q k v", "out"])
            self._fill_attention(layer.attention, f"{at}.encoder_attn", ["q", "k v", "out"])
            self._fill_norm(layer.ffn.layer_norm, f"{at}.final_layer_norm")
            self._fill_linear(layer.ffn.linear_0, [f"{at}.fc1"])
            self._fill_linear(layer.ffn.linear_1, [f"{at}.fc2"])

    def _fill_attention(self, spec: Any, name: str, groups: list[str]) -> None:
        self._fill_norm(spec.layer_norm, f"{name}_layer_norm")
        for linear, group in zip(spec.linear, groups, strict=True):
            self._fill_linear(linear, [f"{name}.{part}_proj" for part in group.split()])

    def _fill_linear(self, spec: Any, names: list[str]) -> None:
        import torch

        matrices = [self._weights[f"{name}.weight"] for name in names]
        no_bias = matrices[0].new_zeros(len(matrices[0]))  # A key projection has none.
        spec.weight = torch.cat(matrices)
        spec.bias = torch.cat([self._weights.get(f"{name}.bias", no_bias) for name in names])

    def _fill_norm(self, spec: Any, name: str) -> None:
        spec.gamma, spec.beta = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
