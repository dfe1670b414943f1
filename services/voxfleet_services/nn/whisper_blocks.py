"""Whisper's encoder, with the published tensor names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.nn.config import EncoderConfig
from voxfleet_services.nn.cpu_kernels import attend_in_blocks, prefers_onednn

FRAMES_PER_POSITION = 2


@dataclass(frozen=True)
class EncoderShape:
    mel_bins: int
    positions: int
    width: int
    heads: int
    hidden: int
    layers: int

    @classmethod
    def of(cls, config: EncoderConfig) -> Self:
        return cls(
            mel_bins=config.num_mel_bins,
            positions=config.max_source_positions,
            width=config.d_model,
            heads=config.encoder_attention_heads,
            hidden=config.encoder_ffn_dim,
            layers=config.encoder_layers,
        )


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(
        self, x: Tensor, score_bias: Tensor | None, rotate: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        q, k, v = (
            projection(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        if rotate:
            q, k = rotate(q), rotate(k)
        attend = attend_in_blocks if prefers_onednn(q) else F.scaled_dot_product_attention
        attended = attend(q, k, v, score_bias)
        output: Tensor = self.out_proj(attended.transpose(1, 2).flatten(2))
        return output


class EncoderLayer(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(shape.width)
        self.self_attn = SelfAttention(shape.width, shape.heads)
        self.final_layer_norm = nn.LayerNorm(shape.width)
        self.fc1 = nn.Linear(shape.width, shape.hidden)
        self.fc2 = nn.Linear(shape.hidden, shape.width)

    def forward(self, x: Tensor, score_bias: Tensor | None) -> Tensor:
        x = x + self.self_attn(self.self_attn_layer_norm(x), score_bias)
        update: Tensor = self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))
        return update.add_(x)


class WhisperBlocks(nn.Module):
    """The stem and the layers, for encoders that have their own positions and last norm."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(shape.mel_bins, shape.width, 3, padding=1)
        self.conv2 = nn.Conv1d(shape.width, shape.width, 3, FRAMES_PER_POSITION, padding=1)
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(shape.layers))

    def stem(self, mel: Tensor) -> Tensor:
        """[..., bins, frames] -> [..., frames / 2, width]"""
        return F.gelu(self.conv2(F.gelu(self.conv1(mel)))).mT

    def attend(self, x: Tensor, score_bias: Tensor | None = None) -> Tensor:
        """`score_bias`, [batch, 1, 1, positions], is added to the attention paid to each key."""
        x = x.contiguous()
        for layer in self.layers:
            x = layer(x, score_bias)
        return x


class WhisperEncoder(WhisperBlocks):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__(shape)
        self.embed_positions = nn.Embedding(shape.positions, shape.width)
        self.layer_norm = nn.LayerNorm(shape.width)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, bins, frames] -> [batch, positions, width]"""
        return self.attend(self.embed(mel))

    def embed(self, mel: Tensor) -> Tensor:
        """The stem's output, with its positions."""
        x = self.stem(mel)
        return x + self.embed_positions.weight[: x.shape[-2]]

    def attend(self, x: Tensor, score_bias: Tensor | None = None) -> Tensor:
        output: Tensor = self.layer_norm(super().attend(x, score_bias))
        return output
