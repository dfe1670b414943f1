"""A generation in vLLM's terms. Whatever vLLM lets through unchecked can kill its core."""

import math
from collections import Counter
from typing import Any

import torch

from voxfleet_services.engines.engine import Generation
from voxfleet_shared.errors import InvalidRequestError

_LARGEST_FACTOR = 1e4
"""Beyond this, a bias or a penalty changes nothing more, and may overflow the logits."""
_SMALLEST_TOP_P = 1e-6
_SEED_STRIDE = 0x9E3779B97F4A7C15


def prompt_of(generation: Generation, vocabulary: int) -> dict[str, Any]:
    """The ids and the salt, in the form that AsyncLLM takes without rendering."""
    ids = [*generation.prompt.ids, *generation.generated]
    if not all(0 <= each < vocabulary for each in ids):
        raise InvalidRequestError("the prompt has a token that the model does not know")
    return {"type": "token", "prompt_token_ids": ids, "cache_salt": generation.cache_salt}


def embeddings_of(generation: Generation, width: int, dtype: torch.dtype) -> dict[str, Any]:
    """What to add to a prompt that has spans."""
    prompt = generation.prompt
    length = len(prompt.ids) + len(generation.generated)
    # The rows under text are never read, but the prefix cache hashes them.
    rows = torch.zeros(length, width, dtype=dtype)
    is_text = torch.ones(length, dtype=torch.bool)
    for span in prompt.spans:
        place = slice(span.start, span.start + len(span.rows))
        given = torch.tensor(span.rows, dtype=dtype)
        if given.shape != rows[place].shape or not given.isfinite().all():
            raise InvalidRequestError("the prompt has embeddings that do not fit the model")
        rows[place], is_text[place] = given, False
    return {"type": "embeds", "prompt_embeds": rows, "is_token_ids": is_text.tolist()}


def sampling_of(generation: Generation, vocabulary: int) -> dict[str, Any]:
    """The keywords of `SamplingParams`, which checks the ranges of the rest."""
    sampling = generation.sampling
    only_likeliest = 0 <= sampling.top_p < _SMALLEST_TOP_P
    repetition = sampling.repetition_penalty
    if repetition > 0:
        repetition = min(max(repetition, 1 / _LARGEST_FACTOR), _LARGEST_FACTOR)
    return {
        "max_tokens": generation.max_tokens,
        "stop_token_ids": [each for each in generation.stop_ids if 0 <= each < vocabulary],
        "ignore_eos": True,
        "detokenize": False,
        "temperature": sampling.temperature,
        "top_p": 1.0 if only_likeliest else sampling.top_p,
        "top_k": 1 if only_likeliest else min(sampling.top_k, vocabulary),
        "min_p": sampling.min_p,
        "repetition_penalty": repetition,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
        "logit_bias": _logit_bias(generation) or None,
        "seed": _seed(generation),
        "logprobs": sampling.logprobs and min(sampling.logprobs, vocabulary),
        "extra_args": {
            "generated": list(generation.generated),
            "arguments": dict(generation.logits_arguments),
        },
    }


def _logit_bias(generation: Generation) -> dict[int, float]:
    """To vLLM the reply so far is prompt, which its frequency penalty does not count."""
    sampling = generation.sampling
    bias = dict(sampling.logit_bias)
    if any(math.isnan(each) for each in bias.values()):
        raise InvalidRequestError("logit_bias must hold numbers", param="logit_bias")
    if sampling.frequency_penalty:
        for token, count in Counter(generation.generated).items():
            bias[token] = bias.get(token, 0.0) - count * sampling.frequency_penalty
    return {
        token: min(max(each, -_LARGEST_FACTOR), _LARGEST_FACTOR) for token, each in bias.items()
    }


def _seed(generation: Generation) -> int | None:
    """A continuation must not draw again the numbers that began the reply."""
    if (seed := generation.sampling.seed) is None:
        return None
    return (seed + len(generation.generated) * _SEED_STRIDE) % 2**63
