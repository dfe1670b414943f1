"""Whisper's encoder, with the published tensor names."""

from collections.abc import Callable

import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.nn.config import FRAMES_PER_POSITION, EncoderConfig
from voxfleet_services.nn.cpu_kernels import attention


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
        attended = attention(q, k, v, score_bias)
        output: Tensor = self.out_proj(attended.transpose(1, 2).flatten(2))
        return output


class EncoderLayer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(config.d_model)
        self.self_attn = SelfAttention(config.d_model, config.encoder_attention_heads)
        self.final_layer_norm = nn.LayerNorm(config.d_model)
        self.fc1 = nn.Linear(config.d_model, config.encoder_ffn_dim)
        self.fc2 = nn.Linear(config.encoder_ffn_dim, config.d_model)

    def forward(self, x: Tensor, score_bias: Tensor | None) -> Tensor:
        x = x + self.self_attn(self.self_attn_layer_norm(x), score_bias)
        update: Tensor = self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))
        return update.add_(x)


class WhisperBlocks(nn.Module):
    """The stem and the layers, for encoders that have their own positions and last norm."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(config.num_mel_bins, config.d_model, 3, padding=1)
        self.conv2 = nn.Conv1d(config.d_model, config.d_model, 3, FRAMES_PER_POSITION, padding=1)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))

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
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.embed_positions = nn.Embedding(config.max_source_positions, config.d_model)
        self.layer_norm = nn.LayerNorm(config.d_model)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, bins, frames] -> [batch, positions, width]"""
        return self.attend(self.embed(mel))

    def embed(self, mel: Tensor) -> Tensor:
        """The stem's output, with its positions."""
        x = self.stem(mel)
        return x + self.embed_positions.weight[: x.shape[-2]]

    def embed_some(self, mel: Tensor, stem_rows: Tensor, positions: Tensor) -> Tensor:
        """Only the given positions, each from the given row of the stem's output."""
        x: Tensor = self.stem(mel).index_select(-2, stem_rows) + self.embed_positions(positions)
        return x

    def attend(self, x: Tensor, score_bias: Tensor | None = None) -> Tensor:
        output: Tensor = self.layer_norm(super().attend(x, score_bias))
        return output
