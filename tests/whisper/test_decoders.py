"""Our decoder and CTranslate2's give the same answers, each by its own means."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.support import audio
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.conversion import convert_decoder
from voxfleet_services.families.whisper.decoders.ct2 import CTranslate2Decoder
from voxfleet_services.families.whisper.decoders.network import median_filter
from voxfleet_services.families.whisper.timing import dtw
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_services.family import AudioClip
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores

START = [50258, 50259, 50359]
PROMPT = [*START, 50363]
TEXTS = (audio.SENTENCE, "Hello.", "We walked to the river. Then it began to rain.")


def cpu_decoder(tiny, dtype):
    runtime = Runtime(dtype=dtype, cores=Cores(1))
    return tiny.family.load_asr_decoder(tiny.checkpoint, runtime)._decoder


@pytest.fixture(scope="module")
def int8(tiny, encoded):
    decoder = cpu_decoder(tiny, "int8")
    return decoder, [decoder.load_states(**each) for each in encoded]


@pytest.fixture(scope="module")
def encoded(tiny):
    tower = tiny.family.load_tower(tiny.checkpoint, Runtime(dtype="float32", cores=Cores(1)))
    return tower.encode([AudioClip(audio.speak(text)) for text in TEXTS])


@pytest.fixture(scope="module")
def both(tiny, encoded):
    """Each decoder, with the windows as it has loaded them."""
    tokenizer = WhisperTokenizer(tiny.checkpoint, WhisperConfig.read(tiny.checkpoint))
    theirs = CTranslate2Decoder(
        convert_decoder(tiny.checkpoint), tokenizer, Runtime(dtype="float32", cores=Cores(1))
    )
    decoders = (cpu_decoder(tiny, "float32"), theirs)
    return [(it, [it.load_states(**each) for each in encoded]) for it in decoders]


@pytest.mark.parametrize(
    ("context", "max_tokens"),
    [([], 40), ([50361, 2425, 13], 40), ([50361, *range(300, 400)], 40), ([], 5)],
)
def test_generation(both, context, max_tokens):
    ours, theirs = (
        it.generate(loaded, [context + PROMPT] * 3, max_tokens, 0) for it, loaded in both
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert found.tokens == expected.tokens
        assert found.avg_logprob == pytest.approx(expected.avg_logprob, abs=1e-3)
        assert found.no_speech_prob == pytest.approx(expected.no_speech_prob, abs=1e-3)


@pytest.mark.parametrize("positions", [None, np.r_[20:120, 1490:1500]])
def test_detection(both, positions):
    ours, theirs = (it.detect_language(loaded[0], positions) for it, loaded in both)
    assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize("number", range(len(TEXTS)))
def test_alignment_and_scores(both, number):
    seconds, (decoder, loaded) = len(audio.speak(TEXTS[number])) / audio.RATE, both[0]
    tokens = decoder.generate([loaded[number]], [PROMPT], 40, 0)[0].tokens
    ours, theirs = (it.align(loaded[number], START, tokens, seconds) for it, loaded in both)
    assert ours == pytest.approx(theirs, abs=0.021)  # One position.
    ours, theirs = (it.score(loaded[number], START, tokens) for it, loaded in both)
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_generated_text_aligns_the_same_with_no_second_pass(tiny, encoded):
    decoder = cpu_decoder(tiny, "float32")
    windows = [decoder.load_states(**each) for each in encoded]
    generations = decoder.generate(windows, [PROMPT] * 3, 40, 0)

    def times(loaded):
        texts = zip(loaded, generations, strict=True)
        return [decoder.align(window, START, each.tokens, 5) for window, each in texts]

    expected = times(decoder.load_states(**each) for each in encoded)
    decoder._teacher_force = None
    assert times(windows) == expected


def test_int8_stays_close_whatever_else_is_in_its_batch(int8, both):
    (decoder, loaded), (exact, exact_windows) = int8, both[0]
    together = decoder.generate(loaded, [PROMPT] * 3, 40, 0)
    for found, window, exact_window in zip(together, loaded, exact_windows, strict=True):
        [alone] = decoder.generate([window], [PROMPT], 40, 0)
        [expected] = exact.generate([exact_window], [PROMPT], 40, 0)
        assert found.tokens == alone.tokens == expected.tokens
        assert found.avg_logprob == pytest.approx(expected.avg_logprob, abs=0.03)


def test_int8_detects_aligns_and_scores_as_float32_does(int8, both):
    pair = [(decoder, loaded[0]) for decoder, loaded in (int8, both[0])]
    tokens = int8[0].generate(int8[1][:1], [PROMPT], 40, 0)[0].tokens
    seconds, long_prefix = len(audio.speak()) / audio.RATE, [50361, *[2425, 13] * 20, *START]
    found, expected = (it.detect_language(window) for it, window in pair)
    assert found == pytest.approx(expected, abs=0.01)
    found, expected = (it.align(window, START, tokens, seconds) for it, window in pair)
    assert found == pytest.approx(expected, abs=0.041)  # Two positions.
    found, expected = (it.score(window, long_prefix, tokens) for it, window in pair)
    assert found == pytest.approx(expected, abs=0.1)


def test_a_row_is_rounded_without_regard_to_the_others(int8):
    layer = int8[0]._networks.output_layer
    rows = np.random.default_rng(0).random((3, 384), "f") * np.float32([[1], [-9], [0]])
    assert np.array_equal(layer(rows)[0], np.concatenate([layer(row[None])[0] for row in rows]))


def test_a_temperature_samples(both):
    decoder, loaded = both[0]
    decoder._random = np.random.default_rng(0)
    greedy, cold, warm = (
        decoder.generate(loaded[:1] * 4, [PROMPT] * 4, 20, t) for t in (0, 1e-40, 2)
    )
    assert cold == greedy
    assert len({tuple(each.tokens) for each in warm}) == 4


def test_the_median_filter_is_right_for_every_order():
    rows = torch.tensor(list(itertools.permutations(range(7))), dtype=torch.float)
    assert (median_filter(rows)[:, 3] == 3).all()


@given(arrays(int, st.tuples(st.integers(1, 4), st.integers(1, 5)), elements=st.integers(-9, 9)))
def test_dtw_finds_the_cheapest_path(costs):
    def cost(visits):
        """A row's run ends at the next row's entry or, if that is cheaper, just before it."""
        runs = [
            min(row[first : last + 1].sum(), row[first : max(last, first + 1)].sum())
            for row, (first, last) in zip(costs, itertools.pairwise(visits), strict=False)
        ]
        return sum(runs) + costs[-1, visits[-1] :].sum()

    others = itertools.combinations_with_replacement(range(costs.shape[1]), len(costs) - 1)
    assert cost(dtw(costs)) == min(cost([0, *each]) for each in others)
