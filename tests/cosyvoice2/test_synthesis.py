"""From tokens to samples, whole and one token chunk at a time."""

from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import load, save

from tests.cosyvoice2 import model
from tests.cosyvoice2.model import assert_matches, expected
from voxfleet_services.families.cosyvoice2.synthesis import Synthesiser, seeded_noise
from voxfleet_services.runtime.cpu import Cores
from voxfleet_shared.errors import InvalidRequestError, SetupError, TooLongError

CASES = ["whole", "stream", "stream_fixed_hop", "stream_long"]


def voice():
    """One attention chunk shorter than the reference's, and so with the same token chunks."""
    return model.voice(tokens=19)


@pytest.fixture(scope="module")
def pinned():
    return model.synthesiser(model.table_noise)


@pytest.fixture(scope="module")
def synthesiser():
    return model.synthesiser()


@pytest.fixture(scope="module")
def tokens():
    return expected("flow.tokens").tolist()


@pytest.fixture(scope="module")
def first(synthesiser, tokens):
    return model.vocode(synthesiser, voice(), tokens, None, is_last=False, seed=7)


def test_every_reference_case_is_listed():
    # The gateway changes the speed, by stretching the audio of any vocoder.
    cases = model.cases()["token2wav"]
    assert [name for name, case in cases.items() if case["speed"] == 1] == CASES


@pytest.mark.parametrize("name", CASES)
def test_the_token_chunks_and_their_samples_are_upstreams(pinned, name):
    case = model.cases()["token2wav"][name]
    tokens = expected(case["tokens"]).tolist()
    state, needed, pieces = None, pinned.first_tokens_needed(model.voice()), []
    for call in case["calls"]:
        if state and case["hop_growth"] == 1:
            needed -= state["hop_tokens"] - 25
            state["hop_tokens"] = np.array(25)
        assert call["tokens_given"] == (len(tokens) if call["final"] else needed)
        assert call["token_offset"] == (state["offset"] if state else 0)
        given = tokens[: call["tokens_given"]]
        chunk = model.vocode(pinned, model.voice(), given, state, call["final"], seed=0)
        assert len(chunk.samples) == call["samples_out"]
        state, needed = chunk.state, chunk.tokens_needed
        pieces.append(chunk.samples)
    assert_matches(np.concatenate(pieces), f"token2wav.{name}", "token2wav")


def test_another_worker_continues_from_the_stored_state(synthesiser, tokens, first):
    stored = save(first.state)
    other = Synthesiser(model.checkpoint(), model.runtime())
    here = model.vocode(synthesiser, voice(), tokens[:40], first.state, is_last=True, seed=7)
    there = model.vocode(
        other, load(save(voice())), tokens[:40], load(stored), is_last=True, seed=7
    )
    np.testing.assert_array_equal(here.samples, there.samples)
    assert save(first.state) == stored
    assert len(stored) < 40_000


def test_a_repeated_token_chunk_is_the_same_whatever_tokens_came_since(synthesiser, tokens, first):
    needed = synthesiser.first_tokens_needed(voice())
    again = model.vocode(synthesiser, voice(), tokens[:needed], None, is_last=False, seed=7)
    np.testing.assert_array_equal(again.samples, first.samples)
    assert (save(again.state), again.tokens_needed) == (save(first.state), first.tokens_needed)


def test_the_seed_changes_the_samples(synthesiser, tokens):
    one, other = (
        model.vocode(synthesiser, voice(), tokens[:2], None, True, seed) for seed in (1, -1)
    )
    assert not np.array_equal(one.samples, other.samples)


def test_each_token_chunk_has_noise_of_its_own():
    assert not np.array_equal(seeded_noise(7, 0, (480, 9)), seeded_noise(7, 31, (480, 9)))


@pytest.mark.parametrize(("prompt", "needed"), [(0, 28), (25, 28), (26, 52), (44, 34)])
def test_the_first_token_chunk_ends_with_a_chunk(synthesiser, prompt, needed):
    assert synthesiser.first_tokens_needed({"tokens": np.zeros(prompt, np.int32)}) == needed


def test_token_chunks_stop_growing_at_four_seconds(synthesiser, first):
    state = first.state | {"offset": np.array(1), "hop_tokens": np.array(100)}
    chunk = model.vocode(synthesiser, voice(), [0] * 104, state, is_last=False, seed=0)
    assert chunk.tokens_needed == 204


@pytest.mark.parametrize("count", [0, 1, 3])
def test_however_few_the_tokens_each_lasts_40_ms(synthesiser, tokens, count):
    samples = model.vocode(synthesiser, voice(), tokens[:count], None, is_last=True, seed=0).samples
    assert (samples.shape, samples.dtype) == ((960 * count,), np.float32)


def test_a_last_token_chunk_with_no_new_tokens_gives_what_was_withheld(synthesiser, tokens, first):
    last = model.vocode(synthesiser, voice(), tokens[:31], first.state, is_last=True, seed=7)
    np.testing.assert_array_equal(last.samples, first.state["speech"])
    assert len(first.samples) + len(last.samples) == 960 * 31


def test_a_token_chunk_before_its_tokens_exist_is_refused(synthesiser, tokens):
    with pytest.raises(ValueError, match="needs 34 tokens, but has 33"):
        model.vocode(synthesiser, voice(), tokens[:33], None, is_last=False, seed=0)


def test_speech_that_outlasts_the_noise_with_its_voice_is_refused(synthesiser):
    with pytest.raises(TooLongError, match="300 s"):
        model.vocode(synthesiser, voice(), [0] * (7501 - 19), None, is_last=True, seed=0)


@pytest.mark.parametrize("token", [-1, 6561])
def test_an_id_that_is_not_speech_is_refused(synthesiser, token):
    with pytest.raises(InvalidRequestError, match=f"{token} is not"):
        model.vocode(synthesiser, voice(), [5, token], None, is_last=True, seed=0)


def test_cores_are_shared_anew_at_every_step_of_the_flow(synthesiser, monkeypatch):
    share = Mock(return_value=1)
    monkeypatch.setattr(Cores, "share", share)
    synthesiser.warm_up()
    assert share.call_count >= 10


def test_another_precision_is_used_only_when_it_is_asked_for(synthesiser, tokens, first):
    coarse = Synthesiser(model.checkpoint(), model.runtime(dtype="bfloat16"))
    rough = model.vocode(coarse, voice(), tokens, None, is_last=False, seed=7)
    assert (synthesiser.variant, coarse.variant) == ("float32", "bfloat16")
    assert 0 < np.abs(first.state["mel"] - rough.state["mel"]).max() < 0.2


def test_int8_is_refused():
    with pytest.raises(SetupError, match="vocoder cannot run in int8"):
        Synthesiser(model.checkpoint(), model.runtime(dtype="int8"))
