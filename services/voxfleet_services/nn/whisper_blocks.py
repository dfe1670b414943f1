"""Whisper's encoder, with the published tensor names."""

from dataclasses import dataclass

import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

FRAMES_PER_POSITION = 2


@dataclass(frozen=True)
class EncoderShape:
    mel_bins: int
    positions: int
    width: int
    heads: int
    hidden: int
    layers: int


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, x: Tensor, score_bias: Tensor | None) -> Tensor:
        q, k, v = (
            projection(x).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projection in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = F.scaled_dot_product_attention(q, k, v, score_bias)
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


class WhisperEncoder(nn.Module):
    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(shape.mel_bins, shape.width, 3, padding=1)
        self.conv2 = nn.Conv1d(shape.width, shape.width, 3, FRAMES_PER_POSITION, padding=1)
        self.embed_positions = nn.Embedding(shape.positions, shape.width)
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(shape.layers))
        self.layer_norm = nn.LayerNorm(shape.width)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, bins, frames] -> [batch, positions, width]"""
        return self.attend(self.stem(mel) + self.embed_positions.weight)

    def stem(self, mel: Tensor) -> Tensor:
        """[batch, bins, frames] -> [batch, frames / 2, width]"""
        return F.gelu(self.conv2(F.gelu(self.conv1(mel)))).transpose(1, 2)

    def attend(self, x: Tensor, score_bias: Tensor | None = None) -> Tensor:
        """`score_bias`, [batch, 1, 1, positions], is added to the attention paid to each key."""
        x = x.contiguous()
        for layer in self.layers:
            x = layer(x, score_bias)
        output: Tensor = self.layer_norm(x)
        return output
