"""Chooses one sequence's next token. The options have vLLM's meanings, and apply in its order."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from voxfleet_shared.messages import Sampling, Token

Scores = NDArray[np.float64]

_LOWEST_TEMPERATURE = 0.01
# Far beyond any logit, yet safe to subtract from its opposite and divide by a temperature.
_LARGEST_SCORE = 1e300
_GROUP = 256


def sample(
    logits: NDArray[np.float32],
    sampling: Sampling,
    ids: Sequence[int],
    prompt_tokens: int,
    shaped: NDArray[np.float32] | None = None,
) -> Token:
    """`ids` is the prompt followed by the reply so far. `shaped` is from a logits function."""
    if not np.isfinite(logits.max()):
        raise FloatingPointError("the model's logits are not finite")
    scores = (logits if shaped is None else shaped).astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        if _adjust(scores, sampling, ids, prompt_tokens):
            np.nan_to_num(scores, copy=False).clip(-_LARGEST_SCORE, _LARGEST_SCORE, out=scores)
    if sampling.temperature == 0:
        chosen = int(scores.argmax())
    else:
        chosen = _draw(_weigh(scores, sampling), sampling.seed, len(ids) - prompt_tokens)
    if sampling.logprobs is None:
        return Token(id=chosen)
    return _with_logprobs(chosen, logits, sampling.logprobs)


def _adjust(scores: Scores, sampling: Sampling, ids: Sequence[int], prompt_tokens: int) -> bool:
    """Apply the bias and the penalties in place, and say whether there were any."""
    if bias := sampling.logit_bias:
        scores[list(bias)] += list(bias.values())
    if repels := (penalty := sampling.repetition_penalty) != 1:
        seen = np.array(ids)
        scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
    if counts := bool(sampling.frequency_penalty or sampling.presence_penalty):
        said, times = np.unique(np.array(ids[prompt_tokens:], np.intp), return_counts=True)
        scores[said] -= sampling.frequency_penalty * times + sampling.presence_penalty
    return bool(bias) or repels or counts


def _weigh(scores: Scores, sampling: Sampling) -> Scores:
    """Each token's chance, relative to the likeliest's."""
    weights: Scores = np.exp(
        (scores - scores.max()) / max(sampling.temperature, _LOWEST_TEMPERATURE)
    )
    if sampling.min_p > 0:
        weights *= weights >= min(sampling.min_p, 1)
    if 0 < sampling.top_k < len(weights):
        weights *= scores >= np.partition(scores, -sampling.top_k)[-sampling.top_k]
    if sampling.top_p < 1:
        weights *= weights >= _least_in_nucleus(weights, sampling.top_p)
    return weights


def _least_in_nucleus(weights: Scores, top_p: float) -> float:
    total = weights.sum()
    # All the tokens below this could not together make up what is cut, so they need no sorting.
    floor = min((1 - top_p) * total / len(weights), 1)
    ranked = np.sort(weights[weights >= floor])[::-1]
    last = np.searchsorted(ranked.cumsum(), top_p * total)
    return float(ranked[min(last, len(ranked) - 1)])


def _draw(weights: Scores, seed: int | None, position: int) -> int:
    """A race in which each token has its own random time.

    Logits are rounded differently in different batches. That changes a race only in a photo
    finish, whereas it moves every boundary of a cumulative sum. Groups race first, and then the
    winning group's tokens, which gives the same odds with far fewer random numbers.
    """
    entropy = None if seed is None else [position, int(seed < 0), abs(seed)]
    random = np.random.default_rng(entropy)

    def race(speeds: Scores) -> int:
        return int((speeds / random.standard_exponential(len(speeds))).argmax())

    start = _GROUP * race(np.add.reduceat(weights, np.arange(0, len(weights), _GROUP)))
    return start + race(weights[start : start + _GROUP])


def _with_logprobs(chosen: int, logits: NDArray[np.float32], count: int) -> Token:
    shifted = logits - logits.max()
    logprobs = shifted - np.log(np.exp(shifted).sum())
    count = min(count, len(logprobs))
    best = np.argpartition(logprobs, -count)[-count:].tolist() if count else []
    likeliest = sorted(
        ((each, float(logprobs[each])) for each in best), key=lambda pair: (-pair[1], pair[0])
    )
    return Token(id=chosen, logprob=float(logprobs[chosen]), likeliest=tuple(likeliest))
