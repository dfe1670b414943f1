from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxfleet_services.engines.embedded.sampler import sample
from voxfleet_shared.messages import Sampling

PROBABILITIES = [0.1, 0.4, 0.05, 0.3, 0.15]
LOGITS = np.log(PROBABILITIES) + 7


def choose(logits, prompt=(0,), reply=(), **options):
    ids = [*prompt, *reply]
    return sample(np.array(logits, np.float32), Sampling(**options), ids, len(prompt))


def greedy(logits, **options):
    return choose(logits, temperature=0, **options).id


def draws(count, **options):
    return Counter(choose(LOGITS, seed=seed, **options).id for seed in range(count))


@pytest.mark.parametrize("temperature", [0.5, 1, 2])
def test_tokens_are_drawn_as_often_as_the_temperature_implies(temperature):
    weights = np.array(PROBABILITIES) ** (1 / temperature)
    counts = draws(2000, temperature=temperature)
    shares = [counts[each] / 2000 for each in range(5)]
    assert shares == pytest.approx(weights / weights.sum(), abs=0.03)


def test_the_probabilities_hold_across_a_large_vocabulary():
    ids = [0, 255, 256, 700, 999]
    logits = np.full(1000, -np.inf)
    logits[ids] = LOGITS
    counts = Counter(choose(logits, seed=seed).id for seed in range(2000))
    assert [counts[each] / 2000 for each in ids] == pytest.approx(PROBABILITIES, abs=0.03)


@pytest.mark.parametrize(
    ("options", "possible"),
    [
        ({"temperature": 0}, {1}),
        ({"temperature": 1e-320}, {1}),
        ({"top_k": 2}, {1, 3}),
        ({"top_k": 99}, {0, 1, 2, 3, 4}),
        ({"top_p": 0}, {1}),
        ({"top_p": 0.69}, {1, 3}),
        ({"top_p": 0.71}, {1, 3, 4}),
        ({"top_p": 0.94}, {0, 1, 3, 4}),
        ({"min_p": 0.3}, {1, 3, 4}),
        ({"min_p": 1}, {1}),
        # Each applies to what the one before has left.
        ({"temperature": 0.5, "min_p": 0.3}, {1, 3}),
        ({"min_p": 0.3, "top_p": 0.8}, {1, 3}),
        ({"top_k": 2, "top_p": 0.55}, {1}),
        ({"logit_bias": {1: -100, 2: 2}, "top_k": 2}, {2, 3}),
    ],
)
def test_only_the_tokens_that_the_options_allow_are_drawn(options, possible):
    assert set(draws(200, **options)) == possible


def test_the_repetition_penalty_covers_the_prompt_and_the_reply_once_each():
    assert greedy([4, 3.5, 3], prompt=[0], reply=[1], repetition_penalty=2) == 2
    assert greedy([4, 1.5], prompt=[0, 0], reply=[0], repetition_penalty=2) == 0
    assert greedy([-1, -1.5], prompt=[0], repetition_penalty=2) == 1


def test_frequency_and_presence_penalties_cover_only_the_reply():
    assert greedy([3, 1.5], prompt=[0, 0], frequency_penalty=2, presence_penalty=2) == 0
    assert greedy([3, 1.5], reply=[0], frequency_penalty=1) == 0
    assert greedy([3, 1.5], reply=[0, 0], frequency_penalty=1) == 1
    assert greedy([3, 1.5], reply=[0, 0], presence_penalty=1) == 0
    assert greedy([3, 1.5], reply=[0], presence_penalty=2) == 1


def test_the_bias_comes_first_and_the_presence_penalty_last():
    assert greedy([2, 3.5], logit_bias={0: 4}, repetition_penalty=2) == 1
    assert greedy([6, 1.5], reply=[0], repetition_penalty=2, presence_penalty=2) == 1


def test_logprobs_are_the_models_own_whatever_the_options():
    token = choose(LOGITS, temperature=0.3, logit_bias={2: 100}, logprobs=2)
    assert (token.id, token.logprob) == (2, pytest.approx(np.log(0.05)))
    assert [each for each, _ in token.likeliest] == [1, 3]
    assert [each for _, each in token.likeliest] == pytest.approx(np.log([0.4, 0.3]))
    assert [len(choose(LOGITS, logprobs=count).likeliest) for count in (0, 20)] == [0, 5]


def test_a_seeded_draw_depends_on_the_seed_and_the_position_alone():
    def series(seed, token=0):
        return tuple(choose([0] * 99, reply=[token] * n, seed=seed).id for n in range(12))

    seeds = [0, 1, -1, 2**32, 2**64, -(10**40), None, None]
    assert len({series(seed) for seed in seeds}) == len(seeds)
    assert series(1) == series(1, token=5)
    assert len(set(series(1))) > 1


@given(
    temperature=st.floats(0),
    top_p=st.floats(0, 1),
    min_p=st.floats(0, 1),
    repetition_penalty=st.floats(0, exclude_min=True),
    frequency_penalty=st.floats(allow_nan=False),
    presence_penalty=st.floats(allow_nan=False),
    logit_bias=st.dictionaries(st.integers(0, 3), st.floats(allow_nan=False)),
)
def test_extreme_options_still_give_a_token(**options):
    with np.errstate(invalid="raise", divide="raise", over="raise"):
        token = choose([50, 0, -50, 1], reply=[1, 2, 2], logprobs=4, **options)
    assert np.isfinite(token.logprob)


def test_broken_logits_are_an_error_and_not_a_token():
    with pytest.raises(FloatingPointError):
        greedy([1, np.nan])
