"""CosyVoice2's logits processor: head bias, minimum length and repetition-aware sampling.

Nothing here synchronises with the device.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxfleet_services.engines.engine import SamplingState
from voxfleet_services.families.cosyvoice2.config import LlmConfig, SamplingConfig


class SpeechLogitsProcessor:
    def __init__(self, bias: NDArray[np.float32], config: LlmConfig, device: torch.device) -> None:
        self._bias = torch.tensor(bias, device=device)
        self._end_id = config.speech_token_size
        self._sampling = config.sampling

    def __call__(self, logits: Tensor, states: Sequence[SamplingState]) -> Tensor:
        flags = [(len(each.ids) < each.arguments["min_tokens"], each.greedy) for each in states]
        too_short, greedy = _upload(flags, torch.bool, logits.device).unbind(1)
        scores = logits + self._bias
        scores[:, self._end_id].masked_fill_(too_short, -torch.inf)
        probs = repetition_aware(scores, [each.ids for each in states], self._sampling)
        return torch.where(greedy[:, None], scores, probs.log())


def repetition_aware(
    scores: Tensor, outputs: Sequence[Sequence[int]], config: SamplingConfig
) -> Tensor:
    """The probabilities, [outputs, ids], of repetition-aware sampling's two draws combined.

    The first draw is from the nucleus. If it repeats a recent token, the second is from all the
    other tokens, in or out of the nucleus.
    """
    probs = scores.softmax(-1)
    best, ids = probs.topk(min(config.top_k, probs.shape[1]))
    best *= best.cumsum(-1) - best < config.top_p
    first = torch.zeros_like(probs).scatter_(1, ids, best / best.sum(-1, keepdim=True))
    hits = first * _repeat_mask(outputs, config, like=scores)
    # Excluding a token divides every other probability by 1 - p. For the top token that may round
    # to zero, just when the model is stuck, so it gets a softmax of its own.
    top = ids[:, :1]
    after_top = hits.gather(1, top) * scores.scatter(1, top, -torch.inf).softmax(-1)
    gains = (hits / (1 - probs)).scatter_(1, top, 0)
    after_others = probs * (gains.sum(-1, keepdim=True) - gains)
    return first - hits + after_top + after_others


def _repeat_mask(outputs: Sequence[Sequence[int]], config: SamplingConfig, like: Tensor) -> Tensor:
    """One for each token that would be resampled, and zero for the rest."""
    indices = [
        row * like.shape[1] + token
        for row, output in enumerate(outputs)
        for token, count in Counter(output[-config.win_size :]).items()
        if count >= config.win_size * config.tau_r
    ]
    flat = like.new_zeros(like.numel()).index_fill_(0, _upload(indices, torch.long, like.device), 1)
    return flat.view_as(like)


def _upload(values: Sequence[object], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=True)
