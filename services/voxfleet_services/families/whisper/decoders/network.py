"""Whisper's text decoder, arranged for a CPU, where a step is bound by memory bandwidth.

It has the usual blocks, but cross-attention has no KV cache. The key projection is absorbed into
each head's query, which then attends to the encoder states directly, and the value projection is
applied to the result. So all layers read the same states, and not their own keys and values.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.decoder import fuse_linears

Linear = Callable[[Tensor], Tensor]
MakeLinear = Callable[[str, Tensor, Tensor], Linear]
"""Takes a name, a weight and a bias."""


class EncoderStates:
    """One window's states, [rows, width], packed for the two products of cross-attention."""

    def __init__(self, states: Tensor, repeats: Tensor, make_linear: MakeLinear) -> None:
        """`repeats` is how many of the window's positions each row of `states` stands for."""
        self.states, self.repeats = states, repeats
        self.scores = make_linear("states", states, repeats.log())
        no_bias = torch.zeros(states.shape[1])
        self.weighted_sum = make_linear("states", states.T.contiguous(), no_bias)
        self.queries: dict[tuple[int, ...], Tensor] = {}
        """The cross-attention queries of each complete text, keyed by its prompt and tokens."""


@dataclass
class DecoderKvCache:
    """Self-attention's keys and values, and cross-attention's queries, which alignment reuses."""

    tensor: Tensor
    """[layers, 3, batch, heads, max_tokens, head_dim]"""
    length: int = 0

    def queries(self, row: int) -> Tensor:
        """[layers, heads, tokens, head_dim]"""
        return self.tensor[:, 2, row, :, : self.length].clone()


class TextDecoder:
    def __init__(
        self, config: WhisperConfig, weights: Mapping[str, Tensor], make_linear: MakeLinear
    ) -> None:
        self._heads = config.decoder_attention_heads
        self._token_embedding = weights["embed_tokens.weight"]
        self._positional_embedding = weights["embed_positions.weight"]
        self._ln = _Weights(weights, "", make_linear).layer_norm("layer_norm")
        self._blocks = [
            _DecoderBlock(_Weights(weights, f"layers.{number}.", make_linear), self._heads)
            for number in range(config.decoder_layers)
        ]

    def new_kv_cache(self, batch: int, max_tokens: int) -> DecoderKvCache:
        head_dim = self._token_embedding.shape[1] // self._heads
        shape = len(self._blocks), 3, batch, self._heads, max_tokens, head_dim
        return DecoderKvCache(torch.empty(shape))

    def __call__(
        self, ids: Tensor, encoded: Sequence[EncoderStates], kv_cache: DecoderKvCache
    ) -> Tensor:
        """[batch, tokens] -> [batch, tokens, width]. Only the prefill may have several tokens."""
        start, end = kv_cache.length, kv_cache.length + ids.shape[1]
        x = self._token_embedding[ids] + self._positional_embedding[start:end]
        for block, cache in zip(self._blocks, kv_cache.tensor[..., :end, :], strict=True):
            x += block.self_attn(x, cache[:2])
            x += block.cross_attn(x, encoded, cache[2, ..., start:, :])
            x += block.mlp(x)
        kv_cache.length = end
        return self._ln(x)

    def cross_attn_scores(
        self, encoded: EncoderStates, queries: Tensor, heads: Sequence[tuple[int, int]]
    ) -> Tensor:
        """The scores of some (layer, head) pairs before the softmax: [heads, tokens, rows]."""
        absorbed = [queries[at, head] @ self._blocks[at].key_weights[head] for at, head in heads]
        return encoded.scores(torch.stack(absorbed))


class _DecoderBlock:
    """Each sublayer applies its own layer norm first. The caller adds the residual."""

    def __init__(self, weights: "_Weights", heads: int) -> None:
        self._heads = heads
        self._self_attn_ln = weights.layer_norm("self_attn_layer_norm")
        self._self_attn_qkv = weights.linear(*(f"self_attn.{each}_proj" for each in "qkv"))
        self._self_attn_out = weights.linear("self_attn.out_proj")
        self._cross_attn_ln = weights.layer_norm("encoder_attn_layer_norm")
        self._cross_attn_query = weights.linear("encoder_attn.q_proj")
        keys = weights.by_head("encoder_attn.k_proj.weight", heads)
        self.key_weights = keys * keys.shape[1] ** -0.5
        self._value_weights = weights.by_head("encoder_attn.v_proj.weight", heads).mT.contiguous()
        self._value_bias = weights.by_head("encoder_attn.v_proj.bias", heads)[:, None]
        self._cross_attn_out = weights.linear("encoder_attn.out_proj")
        self._mlp_ln = weights.layer_norm("final_layer_norm")
        self._fc1, self._fc2 = weights.linear("fc1"), weights.linear("fc2")

    def self_attn(self, x: Tensor, kv: Tensor) -> Tensor:
        """Writes the new keys and values to the end of `kv`."""
        batch, count, _ = x.shape
        qkv = self._self_attn_qkv(self._self_attn_ln(x)).view(batch, count, 3, self._heads, -1)
        qkv = qkv.permute(2, 0, 3, 1, 4)
        kv[..., -count:, :] = qkv[1:]
        attended = F.scaled_dot_product_attention(qkv[0], kv[0], kv[1], is_causal=count > 1)
        return self._self_attn_out(attended.transpose(1, 2).flatten(2))

    def cross_attn(self, x: Tensor, encoded: Sequence[EncoderStates], saved: Tensor) -> Tensor:
        """Writes its queries to `saved`."""
        queries = self._cross_attn_query(self._cross_attn_ln(x)).view(*x.shape[:2], self._heads, -1)
        saved.copy_(queries.transpose(1, 2))
        # With more tokens than a head has dimensions, projecting keys and values is less work.
        is_long = x.shape[1] > queries.shape[-1]
        attend = self._attend_projected if is_long else self._attend_absorbed
        attended = attend(queries, encoded).add_(self._value_bias)
        return self._cross_attn_out(attended.transpose(0, 1).reshape(x.shape))

    def mlp(self, x: Tensor) -> Tensor:
        return self._fc2(F.gelu(self._fc1(self._mlp_ln(x))))

    def _attend_absorbed(self, queries: Tensor, encoded: Sequence[EncoderStates]) -> Tensor:
        """[batch, tokens, heads, head_dim] -> [heads, batch * tokens, head_dim]"""
        absorbed = torch.bmm(queries.flatten(0, 1).transpose(0, 1), self.key_weights)
        rows = zip(encoded, absorbed.chunk(len(encoded), 1), strict=True)
        context = torch.cat([xa.weighted_sum(xa.scores(q).softmax(-1)) for xa, q in rows], 1)
        return torch.bmm(context, self._value_weights)

    def _attend_projected(self, queries: Tensor, encoded: Sequence[EncoderStates]) -> Tensor:
        attended = []
        for q, xa in zip(queries.transpose(1, 2), encoded, strict=True):
            keys = self.key_weights @ xa.states.T
            scores = torch.baddbmm(xa.repeats.log(), q, keys)
            attended.append(scores.softmax(-1) @ (xa.states @ self._value_weights))
        return torch.cat(attended, 1)


@dataclass(frozen=True)
class _Weights:
    tensors: Mapping[str, Tensor]
    prefix: str
    make_linear: MakeLinear

    def layer_norm(self, name: str) -> Linear:
        weight, bias = (self.tensors[f"{self.prefix}{name}.{it}"] for it in ("weight", "bias"))
        return lambda x: torch.layer_norm(x, weight.shape, weight, bias)

    def by_head(self, name: str, heads: int) -> Tensor:
        return torch.unflatten(self.tensors[self.prefix + name], 0, (heads, -1))

    def linear(self, *names: str) -> Linear:
        fused = fuse_linears(self.tensors, [self.prefix + name for name in names])
        return self.make_linear(names[0], *fused)
