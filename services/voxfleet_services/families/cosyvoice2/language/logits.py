"""What CosyVoice2 does between its network and the draw. Nothing here waits for the device."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxfleet_services.engines.logits import Draft
from voxfleet_services.families.cosyvoice2.config import LlmConfig, SamplingConfig


class SpeechLogits:
    def __init__(self, bias: NDArray[np.float32], config: LlmConfig, device: torch.device) -> None:
        self._bias = torch.tensor(bias, device=device)
        self._end_id = config.speech_token_size
        self._sampling = config.sampling

    def __call__(self, logits: Tensor, drafts: Sequence[Draft]) -> Tensor:
        flags = [(len(each.ids) < each.arguments["min_tokens"], each.greedy) for each in drafts]
        too_short, greedy = _upload(flags, torch.bool, logits.device).unbind(1)
        scores = logits + self._bias
        scores[:, self._end_id].masked_fill_(too_short, -torch.inf)
        odds = repetition_aware(scores, [each.ids for each in drafts], self._sampling)
        return torch.where(greedy[:, None], scores, odds.log())


def repetition_aware(
    scores: Tensor, replies: Sequence[Sequence[int]], config: SamplingConfig
) -> Tensor:
    """The probabilities, [replies, ids], of two draws folded into one.

    The first is from the nucleus. If it hits a token that was just said, the second is from all
    the other tokens, in or out of the nucleus.
    """
    chances = scores.softmax(-1)
    best, ids = chances.topk(min(config.top_k, chances.shape[1]))
    best *= best.cumsum(-1) - best < config.top_p
    first = torch.zeros_like(chances).scatter_(1, ids, best / best.sum(-1, keepdim=True))
    hits = first * _repeats(replies, config, like=scores)
    # Forbidding a token divides every other's chance by 1 - p. For the likeliest that may round
    # to zero, just when the model is stuck, so it gets a softmax of its own.
    top = ids[:, :1]
    after_top = hits.gather(1, top) * scores.scatter(1, top, -torch.inf).softmax(-1)
    gains = (hits / (1 - chances)).scatter_(1, top, 0)
    after_others = chances * (gains.sum(-1, keepdim=True) - gains)
    return first - hits + after_top + after_others


def _repeats(replies: Sequence[Sequence[int]], config: SamplingConfig, like: Tensor) -> Tensor:
    """One for each token that would be redrawn, and zero for the rest."""
    places = [
        row * like.shape[1] + token
        for row, reply in enumerate(replies)
        for token, count in Counter(reply[-config.win_size :]).items()
        if count >= config.win_size * config.tau_r
    ]
    flat = like.new_zeros(like.numel()).index_fill_(0, _upload(places, torch.long, like.device), 1)
    return flat.view_as(like)


def _upload(values: Sequence[object], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=dtype).to(device, non_blocking=True)
