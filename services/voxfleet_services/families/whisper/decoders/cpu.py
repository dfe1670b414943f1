"""The decoder for a CPU: a search in NumPy over `network`, which runs in ONNX Runtime or PyTorch.

Unlike CTranslate2 it attends to thinned padding without repeating it. It also keeps the
cross-attention queries from generation, so aligning a complete, unprompted text needs no new pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.decoder import (
    DecodingResult,
    Indices,
    States,
    positions_in,
)
from voxfleet_services.families.whisper.timing import dtw
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_services.nn.onnx_model import Array, Network

_RESCORED_TOKENS = 4
"""The logits of this many top tokens are recomputed with the unquantised weights."""
_TOKENS_AT_ONCE = 32
"""Bounds the memory that a long text's attention scores and logits take."""


@dataclass(frozen=True)
class DecoderNetworks:
    variant: str
    text_decoder: Network
    output_layer: Network
    aligner: Network
    embeddings: Array
    """[vocabulary, width], as stored. It is mapped from a file, and few rows are ever read."""
    output_weights: Array
    """Likewise. In most checkpoints they are the embeddings."""


@dataclass(frozen=True)
class EncoderStates:
    states: States
    """[rows, width]"""
    repeats: Indices
    """How many of the window's positions each row stands for."""
    queries: dict[tuple[int, ...], Array] = field(default_factory=dict)
    """The cross-attention queries of each complete text, keyed by its prompt and tokens."""


class _Batch:
    """Texts that are decoded together: their encoder states, padded alike, and their KV cache."""

    def __init__(
        self,
        networks: DecoderNetworks,
        config: WhisperConfig,
        windows: Sequence[EncoderStates],
        max_tokens: int,
    ) -> None:
        self._networks, self._config, self._length = networks, config, 0
        # Each layer has its keys, its values, and the cross-attention queries that alignment uses.
        shape = config.decoder_layers, 3, max_tokens, len(windows), config.d_model
        self._cache = np.empty(shape, np.float32)
        self._load(windows)

    def __call__(self, ids: Sequence[Sequence[int]]) -> Array:
        """[batch, tokens] -> [tokens, batch, width]"""
        steps = np.split(np.transpose(ids), range(_TOKENS_AT_ONCE, len(ids[0]), _TOKENS_AT_ONCE))
        return np.concatenate([self._step(some) for some in steps])

    def _step(self, ids: Array) -> Array:
        start, end = self._length, self._length + len(ids)
        embedded = self._networks.embeddings[ids].astype(np.float32, order="C")
        positions = np.arange(start, end)
        mask = np.where(np.arange(end) > positions[:, None], np.float32(-np.inf), np.float32(0))
        past = (each for layer in self._cache[:, :2, :start] for each in layer)
        hidden, new = self._networks.text_decoder(embedded, positions, mask, *self._encoded, *past)
        self._cache[:, :, start:end] = new.reshape(-1, 3, *hidden.shape)
        self._length = end
        return hidden

    def queries(self, row: int) -> Array:
        """[timing heads, tokens, head_dim]"""
        layers, heads = np.transpose(self._config.timing_heads)
        shape = len(self._cache), self._length, self._config.decoder_attention_heads, -1
        queries: Array = self._cache[:, 2, : self._length, row].reshape(shape)[layers, :, heads]
        return queries

    def keep(self, rows: list[int]) -> None:
        filled = self._cache[:, :, : self._length, rows]
        self._cache = np.empty((*self._cache.shape[:3], *filled.shape[3:]), np.float32)
        self._cache[:, :, : self._length] = filled
        self._load([self._windows[row] for row in rows])

    def _load(self, windows: Sequence[EncoderStates]) -> None:
        rows = max(len(window.states) for window in windows)
        states = np.zeros((len(windows), rows, self._config.d_model), np.float32)
        score_bias = np.full((len(windows), 1, rows), -np.inf, np.float32)
        for at, window in enumerate(windows):
            states[at, : len(window.states)] = window.states
            score_bias[at, 0, : len(window.states)] = np.log(window.repeats)
        self._windows, self._encoded = windows, (states, score_bias)


class CpuDecoder:
    def __init__(
        self, networks: DecoderNetworks, config: WhisperConfig, tokenizer: WhisperTokenizer
    ) -> None:
        self.variant = networks.variant
        self._networks, self._config, self._tokenizer = networks, config, tokenizer
        self._sot = tokenizer.special_token("startoftranscript")
        self._no_timestamps = tokenizer.special_token("notimestamps")
        self._suppressed = self._suppression_bias(config.suppress_tokens)
        at_start = self._suppression_bias(config.begin_suppress_tokens)
        self._suppressed_at_start = self._suppressed + at_start
        self._random = np.random.default_rng()

    def load_states(self, states: States, repeats: Indices) -> EncoderStates:
        return EncoderStates(states, repeats)

    def detect_language(
        self, window: EncoderStates, positions: Indices | None = None
    ) -> dict[str, float]:
        if positions is not None:
            rows = np.arange(len(window.states)).repeat(window.repeats)[positions]
            window = EncoderStates(window.states[rows], np.ones_like(rows))
        hidden, _ = self._teacher_force(window, [self._sot])
        languages = self._tokenizer.languages
        [logits] = self._exact_logits(hidden, np.array([list(languages.values())]))
        return dict(zip(languages, _softmax(logits).tolist(), strict=True))

    def generate(
        self,
        windows: Sequence[EncoderStates],
        prompts: Sequence[list[int]],
        max_tokens: int,
        temperature: float,
    ) -> list[DecodingResult]:
        batch = _Batch(self._networks, self._config, windows, len(prompts[0]) + max_tokens)
        hidden = batch(prompts)
        at_sot = self._logits(hidden[prompts[0].index(self._sot)], 0)
        no_speech = _softmax(at_sot)[:, self._no_timestamps - 1].tolist()
        tokens: list[list[int]] = [[] for _ in windows]
        probabilities: list[list[float]] = [[] for _ in windows]
        active = list(range(len(windows)))
        for step in range(max_tokens):
            suppressed = self._suppressed if step else self._suppressed_at_start
            continuing = []
            for at, logits in enumerate(self._logits(hidden[-1], suppressed)):
                row, (token, probability) = active[at], self._sample(logits, temperature)
                probabilities[row].append(probability)
                if token == self._tokenizer.eot:
                    windows[row].queries[*prompts[row], *tokens[row]] = batch.queries(at)
                else:
                    tokens[row].append(token)
                    continuing.append(at)
            if not continuing:
                break
            if len(continuing) < len(active):
                batch.keep(continuing)
                active = [active[at] for at in continuing]
            hidden = batch([tokens[row][-1:] for row in active])
        return [
            DecodingResult(ids, float(np.log(its).sum()) / (len(ids) + 1), silence, its[: len(ids)])
            for ids, its, silence in zip(tokens, probabilities, no_speech, strict=True)
        ]

    def align(
        self, window: EncoderStates, prefix: list[int], tokens: list[int], seconds: float
    ) -> list[float]:
        ids = (*prefix, self._no_timestamps, *tokens)
        if (queries := window.queries.get(ids)) is None:
            _, queries = self._teacher_force(window, ids)
        # Only the padding after the audio is ever thinned, so these rows are positions.
        states = window.states[: positions_in(seconds)]
        costs = np.zeros((len(ids), len(states)), np.float32)
        for (layer, head), its_queries in zip(self._config.timing_heads, queries, strict=True):
            number = layer * self._config.decoder_attention_heads + head
            costs -= self._networks.aligner(np.array([number]), its_queries, states)[0]
        return [position / POSITIONS_PER_SECOND for position in dtw(costs[len(prefix) :])]

    def score(self, window: EncoderStates, prefix: list[int], tokens: list[int]) -> list[float]:
        hidden, _ = self._teacher_force(window, [*prefix, self._no_timestamps, *tokens[:-1]])
        only_text = self._suppression_bias(range(self._tokenizer.eot, self._config.vocab_size))
        probabilities: list[float] = []
        for start in range(0, len(tokens), _TOKENS_AT_ONCE):
            some = tokens[start : start + _TOKENS_AT_ONCE]
            logits = self._logits(hidden[len(prefix) + start :][: len(some)], only_text)
            probabilities += _softmax(logits)[range(len(some)), some].tolist()
        return probabilities

    def _teacher_force(self, window: EncoderStates, ids: Sequence[int]) -> tuple[Array, Array]:
        """The hidden states after each of `ids`, and their cross-attention queries."""
        batch = _Batch(self._networks, self._config, [window], len(ids))
        return batch([ids])[:, 0], batch.queries(0)

    def _logits(self, hidden: Array, bias: Array | float) -> Array:
        """[rows, width] -> [rows, vocabulary]"""
        logits: Array = self._networks.output_layer(hidden)[0] + bias
        rows, best = np.arange(len(logits)), []
        for _ in range(_RESCORED_TOKENS):  # Several times faster than a partial sort.
            best.append(logits.argmax(-1))
            logits[rows, best[-1]] = -np.inf
        tokens = np.transpose(best)
        logits[rows[:, None], tokens] = self._exact_logits(hidden, tokens)
        return logits

    def _exact_logits(self, hidden: Array, tokens: Array) -> Array:
        """[rows, width], [rows, tokens] -> [rows, tokens]"""
        logits: Array = (self._networks.output_weights[tokens] * hidden[:, None]).sum(-1)
        return logits

    def _sample(self, logits: Array, temperature: float) -> tuple[int, float]:
        """The next token and its probability. Adding Gumbel noise samples from the softmax."""
        noise = temperature * self._random.gumbel(size=len(logits)) if temperature else 0
        token = int((logits + noise).argmax())
        return token, float(_softmax(logits)[token])

    def _suppression_bias(self, ids: Sequence[int] | None) -> Array:
        bias = np.zeros(self._config.vocab_size, np.float32)
        bias[[each for each in ids or () if 0 <= each < len(bias)]] = -np.inf
        return bias


def _softmax(logits: Array) -> Array:
    # The floor avoids subnormal numbers, which are slow, and a probability of zero.
    weights: Array = np.exp(np.maximum(logits - logits.max(-1, keepdims=True), -70))
    weights /= weights.sum(-1, keepdims=True)
    return weights
