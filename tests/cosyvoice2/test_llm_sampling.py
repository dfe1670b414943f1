import numpy as np
import pytest
import torch

from tests.cosyvoice2 import model
from voxfleet_services.engines.engine import SamplingState
from voxfleet_services.families.cosyvoice2.llm.logits import SpeechLogitsProcessor, repetition_aware

# The references are rounded to six places, and so are the probabilities that they start from.
ROUNDING = 2e-6


def probabilities(scores, replies, **changes):
    config = model.config().llm.sampling.model_copy(update=changes)
    return repetition_aware(torch.tensor(scores, dtype=torch.float32), replies, config).numpy()


def test_the_probabilities_match_upstreams_alone_and_in_a_batch():
    cases = model.cases()["sampling"]
    scores, expected = np.full((len(cases), 40), -np.inf), np.zeros((len(cases), 40))
    for row, case in enumerate(cases):
        size = len(case["probabilities"])
        scores[row, :size] = np.log(case["probabilities"])
        expected[row, :size] = case["result_distribution"]
        alone = probabilities(scores[[row], :size], [case["generated_so_far"]])
        np.testing.assert_allclose(alone, expected[[row], :size], 0, ROUNDING)
    batched = probabilities(scores, [case["generated_so_far"] for case in cases])
    np.testing.assert_allclose(batched, expected, 0, ROUNDING)
    np.testing.assert_array_equal(batched == 0, expected == 0)


def test_one_repeat_may_be_resampled_as_another():
    [actual] = probabilities(np.log([[0.5, 0.4, 0.1]]), [[0, 1, 0]])
    expected = 5 / 9 * np.array([0, 4 / 5, 1 / 5]) + 4 / 9 * np.array([5 / 6, 0, 1 / 6])
    assert actual == pytest.approx(expected)


def test_a_model_that_is_certain_of_a_repeat_still_gets_out_of_it():
    assert probabilities([[500, 0, 0]], [[0]]).tolist() == [[0, 0.5, 0.5]]


def test_a_token_is_resampled_only_once_it_fills_its_share_of_the_window():
    twice, thrice = probabilities([[9, 0], [9, 0]], [[0, 0], [0, 0, 0]], tau_r=0.25)
    assert (twice.tolist(), thrice.tolist()) == ([1, 0], [0, 1])


def test_only_the_end_of_speech_is_masked_before_the_minimum():
    processor = SpeechLogitsProcessor(
        np.zeros(6564, np.float32), model.config().llm, torch.device("cpu")
    )
    logits = torch.zeros(2, 6564)
    logits[:, 6561:] = 30
    processed = processor(
        logits, [SamplingState([1] * length, {"min_tokens": 4}, False) for length in (3, 4)]
    )
    assert processed[:, 6561:].exp().tolist() == [[0, 0.5, 0.5], pytest.approx([1 / 3] * 3)]


def test_the_logits_processor_never_reads_from_its_device():
    """The meta device has no values to read, and refuses tensors that were left on the CPU."""
    meta = torch.device("meta")
    processor = SpeechLogitsProcessor(np.zeros(6564, np.float32), model.config().llm, meta)
    states = [SamplingState(ids, {"min_tokens": 2}, False) for ids in ([], [1, 2, 3])]
    assert processor(torch.empty(2, 6564, device=meta), states).device == meta
