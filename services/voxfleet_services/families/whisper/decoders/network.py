"""Whisper's text decoder, arranged for a CPU, where a step is bound by memory bandwidth.

It has the usual blocks, but cross-attention has no KV cache. The key projection is absorbed into
each head's query, which then attends to the encoder states directly, and the value projection is
applied to the result. So all layers read the same states, and not their own keys and values.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.nn.loading import read_network

_MEDIAN_WIDTH = 7
# Compare-and-swaps after which the middle of seven is the median: many times faster than a sort.
_SWAPS = [(0, 5), (0, 3), (1, 6), (2, 4), (0, 1), (3, 5), (2, 6)]
_SWAPS += [(2, 3), (3, 6), (4, 5), (1, 4), (1, 3), (3, 4)]


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_dim = heads, width // heads
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def queries(self, x: Tensor) -> Tensor:
        scaled: Tensor = self.q_proj(x) * self.head_dim**-0.5
        return scaled

    def by_head(self, linear: nn.Linear) -> Tensor:
        """[heads, head_dim, width]"""
        return linear.weight.reshape(self.heads, self.head_dim, -1)


class CachedSelfAttention(_Attention):
    def forward(
        self, x: Tensor, mask: Tensor, past_keys: Tensor, past_values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Also returns the keys and values of `x`."""
        q, k, v = self.queries(x), self.k_proj(x), self.v_proj(x)
        keys = self._split(torch.cat([past_keys, k])).permute(1, 2, 0)
        values = self._split(torch.cat([past_values, v])).transpose(0, 1)
        attended = (self._split(q).transpose(0, 1) @ keys + mask).softmax(-1) @ values
        return self.out_proj(attended.transpose(0, 1).reshape(x.shape)), k, v

    def _split(self, x: Tensor) -> Tensor:
        """[tokens, batch, width] -> [tokens, batch * heads, head_dim]"""
        return x.reshape(x.shape[0], -1, self.head_dim)


class CrossAttention(_Attention):
    def forward(self, x: Tensor, states: Tensor, score_bias: Tensor) -> tuple[Tensor, Tensor]:
        """Also returns the queries."""
        _, batch, width = x.shape
        queries = self.queries(x)
        split = queries.reshape(-1, self.heads, self.head_dim).transpose(0, 1)
        absorbed = (split @ self.by_head(self.k_proj)).reshape(-1, batch, width)
        # With the states on the right, they would be transposed at every step.
        scores = (states @ absorbed.permute(1, 2, 0)).mT + score_bias
        context = (scores.softmax(-1) @ states).transpose(0, 1).reshape(self.heads, -1, width)
        attended = (context @ self.by_head(self.v_proj).mT).transpose(0, 1).reshape(x.shape)
        return self.out_proj(attended + self.v_proj.bias), queries


class DecoderLayer(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        width, heads = config.d_model, config.decoder_attention_heads
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn = CachedSelfAttention(width, heads)
        self.encoder_attn_layer_norm = nn.LayerNorm(width)
        self.encoder_attn = CrossAttention(width, heads)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, config.decoder_ffn_dim)
        self.fc2 = nn.Linear(config.decoder_ffn_dim, width)

    def forward(
        self, x: Tensor, mask: Tensor, past_keys: Tensor, past_values: Tensor, *encoded: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        normalised = self.self_attn_layer_norm(x)
        update, keys, values = self.self_attn(normalised, mask, past_keys, past_values)
        x = x + update
        update, queries = self.encoder_attn(self.encoder_attn_layer_norm(x), *encoded)
        x = x + update
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x)))), keys, values, queries


class TextDecoder(nn.Module):
    """Tokens are the first axis, so that the filled part of a KV cache is contiguous."""

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.d_model)
        self.embed_positions = nn.Embedding(config.max_target_positions, config.d_model)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.layer_norm = nn.LayerNorm(config.d_model)

    def forward(
        self,
        embedded: Tensor,
        positions: Tensor,
        mask: Tensor,
        states: Tensor,
        score_bias: Tensor,
        *past: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The hidden states, and each layer's new keys, values and cross-attention queries.

        `embedded` is [tokens, batch, width], from `embed_tokens`. The caller looks those up, since
        it needs the same table for the logits. `mask` is [tokens, past tokens + tokens].
        The encoder's `states` are [batch, rows, width], and `score_bias` is [batch, 1, rows].
        `past` has each layer's keys and then its values, each [past tokens, batch, width].
        """
        x, cached = embedded + self.embed_positions(positions)[:, None], []
        for layer, keys, values in zip(self.layers, past[::2], past[1::2], strict=True):
            x, *new = layer(x, mask, keys, values, states, score_bias)
            cached += new
        return self.layer_norm(x), torch.stack(cached)


class OutputLayer(nn.Module):
    def __init__(self, config: WhisperConfig) -> None:
        super().__init__()
        self.proj_out = nn.Linear(config.d_model, config.vocab_size, bias=False)

    def forward(self, hidden: Tensor) -> tuple[Tensor]:
        return (self.proj_out(hidden),)


def read_decoder(
    checkpoint: Checkpoint, config: WhisperConfig, convert: Callable[[Tensor], Tensor]
) -> tuple[TextDecoder, OutputLayer]:
    decoder = read_network(lambda: TextDecoder(config), checkpoint, "model.decoder.", convert)
    if not config.tie_word_embeddings:
        return decoder, read_network(lambda: OutputLayer(config), checkpoint, "", convert)
    with torch.device("meta"):
        output_layer = OutputLayer(config)
    output_layer.proj_out.weight = decoder.embed_tokens.weight
    return decoder, output_layer


class Aligner(nn.Module):
    """How well each token matches each position of the audio, by one cross-attention head."""

    key_weights: Tensor

    def __init__(self, decoder: TextDecoder) -> None:
        super().__init__()
        attention = [it for it in decoder.modules() if isinstance(it, CrossAttention)]
        weights = torch.cat([each.by_head(each.k_proj) for each in attention])
        self.register_buffer("key_weights", weights.float())

    def forward(self, head: Tensor, queries: Tensor, states: Tensor) -> tuple[Tensor]:
        """[1], [tokens, head_dim], [positions, width] -> [tokens, positions]

        Heads are numbered through all the layers.
        """
        weights = (queries @ self.key_weights.index_select(0, head)[0] @ states.T).softmax(-1)
        weights = weights - weights.mean(0)
        return (median_filter(weights / (weights.square().mean(0) + 1e-30).sqrt()),)


def median_filter(rows: Tensor) -> Tensor:
    padded = F.pad(rows, (_MEDIAN_WIDTH // 2,) * 2, mode="reflect")
    shifts = [padded[:, at : at + rows.shape[1]] for at in range(_MEDIAN_WIDTH)]
    for low, high in _SWAPS:
        pair = shifts[low], shifts[high]
        shifts[low], shifts[high] = torch.minimum(*pair), torch.maximum(*pair)
    return shifts[_MEDIAN_WIDTH // 2]
