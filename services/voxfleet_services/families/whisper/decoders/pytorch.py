"""The decoder in PyTorch, for a CPU.

Unlike CTranslate2 it attends to thinned padding without repeating it. It also keeps the
cross-attention queries from generation, so aligning a complete, unprompted text needs no new pass.
"""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.decoder import (
    DecodingResult,
    Indices,
    States,
    positions_in,
    read_weights,
)
from voxfleet_services.families.whisper.decoders.network import EncoderStates, Linear, TextDecoder
from voxfleet_services.families.whisper.timing import alignment_matrix, dtw
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_services.nn.cpu_kernels import Int8Linear, compact_linear
from voxfleet_services.runtime import Runtime

_RESCORED_TOKENS = 4
"""The logits of this many top tokens are recomputed with the unquantised weights."""


class TorchDecoder:
    def __init__(
        self,
        checkpoint: Checkpoint,
        config: WhisperConfig,
        tokenizer: WhisperTokenizer,
        runtime: Runtime,
    ) -> None:
        is_exact = runtime.dtype == "float32"
        weights = {name: it.float() for name, it in read_weights(checkpoint, config).items()}
        self.variant = "float32" if is_exact else "int8"
        self._make_linear = _exact_linear if is_exact else compact_linear
        self._network = TextDecoder(config, weights, self._make_linear)
        self._head = weights.get("proj_out.weight", weights["embed_tokens.weight"])
        self._logits = _exact_linear("", self._head) if is_exact else Int8Linear(self._head)
        self._config, self._tokenizer, self._runtime = config, tokenizer, runtime
        self._sot = tokenizer.special_token("startoftranscript")
        self._no_timestamps = tokenizer.special_token("notimestamps")
        self._suppressed = self._suppression_bias(config.suppress_tokens)
        at_start = self._suppression_bias(config.begin_suppress_tokens)
        self._suppressed_at_start = self._suppressed + at_start

    @torch.inference_mode()
    def load_states(self, states: States, repeats: Indices) -> EncoderStates:
        self._runtime.between_steps()
        return EncoderStates(torch.tensor(states), torch.tensor(repeats), self._make_linear)

    @torch.inference_mode()
    def detect_language(
        self, window: EncoderStates, positions: Indices | None = None
    ) -> dict[str, float]:
        if positions is not None:
            rows = torch.repeat_interleave(window.repeats)[torch.tensor(positions)]
            window = EncoderStates(window.states[rows], torch.ones_like(rows), self._make_linear)
        [state], _ = self._teacher_force(window, [self._sot])
        languages = self._tokenizer.languages
        probabilities = (self._head[list(languages.values())] @ state).softmax(-1)
        return dict(zip(languages, probabilities.tolist(), strict=True))

    @torch.inference_mode()
    def generate(
        self,
        windows: Sequence[EncoderStates],
        prompts: Sequence[list[int]],
        max_tokens: int,
        temperature: float,
    ) -> list[DecodingResult]:
        kv_cache = self._network.new_kv_cache(len(windows), len(prompts[0]) + max_tokens)
        states = self._network(torch.tensor(prompts), windows, kv_cache)
        start = prompts[0].index(self._sot)
        no_speech = self._logits(states[:, start]).softmax(-1)[:, self._no_timestamps - 1]
        tokens: list[list[int]] = [[] for _ in windows]
        logprobs, active = torch.zeros(len(windows)), list(range(len(windows)))
        for step in range(max_tokens):
            self._runtime.between_steps()
            suppressed = self._suppressed if step else self._suppressed_at_start
            chosen, logprob = self._sample(states[:, -1], suppressed, temperature)
            logprobs[active] += logprob
            if not (continues := chosen[:, 0] != self._tokenizer.eot).all():
                for at, row in enumerate(active):
                    if not continues[at]:
                        windows[row].queries[*prompts[row], *tokens[row]] = kv_cache.queries(at)
                active = [row for row, stays in zip(active, continues, strict=True) if stays]
                chosen, kv_cache.tensor = chosen[continues], kv_cache.tensor[:, :, continues]
            if not active:
                break
            for row, [token] in zip(active, chosen.tolist(), strict=True):
                tokens[row].append(token)
            states = self._network(chosen, [windows[row] for row in active], kv_cache)
        results = zip(tokens, logprobs.tolist(), no_speech.tolist(), strict=True)
        return [DecodingResult(ids, total / (len(ids) + 1), prob) for ids, total, prob in results]

    @torch.inference_mode()
    def align(
        self, window: EncoderStates, prefix: list[int], tokens: list[int], seconds: float
    ) -> list[float]:
        ids = (*prefix, self._no_timestamps, *tokens)
        if (queries := window.queries.get(ids)) is None:
            _, queries = self._teacher_force(window, ids)
        scores = self._network.cross_attn_scores(window, queries, self._config.timing_heads)
        # Only the padding after the audio is ever thinned, so these rows are positions.
        costs = -alignment_matrix(scores[..., : positions_in(seconds)])[len(prefix) :]
        return [position / POSITIONS_PER_SECOND for position in dtw(costs.numpy())]

    @torch.inference_mode()
    def score(self, window: EncoderStates, prefix: list[int], tokens: list[int]) -> list[float]:
        ids = [*prefix, self._no_timestamps, *tokens[:-1]]
        states, _ = self._teacher_force(window, ids)
        logits = F.linear(states[len(prefix) :], self._head[: self._tokenizer.eot])
        return logits.softmax(-1)[range(len(tokens)), tokens].tolist()

    def _teacher_force(self, encoded: EncoderStates, ids: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The hidden states after each of `ids`, and their cross-attention queries."""
        kv_cache = self._network.new_kv_cache(1, len(ids))
        return self._network(torch.tensor([ids]), [encoded], kv_cache)[0], kv_cache.queries(0)

    def _sample(
        self, states: Tensor, suppressed: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        """Each row's next token, [batch, 1], and its log probability."""
        logits = self._logits(states).add_(suppressed)
        best = logits.topk(_RESCORED_TOKENS).indices
        exact = torch.baddbmm(suppressed[best, None], self._head[best], states[..., None])[..., 0]
        logits.scatter_(1, best, exact)
        if temperature:
            scaled = (logits - logits.amax(-1, keepdim=True)) / max(temperature, 1e-6)
            chosen = scaled.softmax(-1).multinomial(1)
        else:
            chosen = best.gather(1, exact.argmax(1, keepdim=True))
        return chosen, logits.log_softmax(-1).gather(1, chosen)[:, 0]

    def _suppression_bias(self, ids: list[int] | None) -> Tensor:
        bias = torch.zeros(len(self._head))
        bias[[each for each in ids or () if 0 <= each < len(bias)]] = -torch.inf
        return bias


def _exact_linear(_: str, weight: Tensor, bias: Tensor | None = None) -> Linear:
    return functools.partial(F.linear, weight=weight, bias=bias)
