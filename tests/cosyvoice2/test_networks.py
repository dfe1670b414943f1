"""The flow and the vocoder, each against upstream's values."""

import pytest
import torch

from tests.cosyvoice2 import model
from tests.cosyvoice2.model import assert_matches, expected, tensor
from voxfleet_services.families.cosyvoice2.flow.network import TIMES, starting_noise
from voxfleet_services.families.cosyvoice2.loading import load_flow


@pytest.fixture(scope="module")
def flow():
    model.runtime().between_steps()
    return load_flow(model.config().flow, model.checkpoint(), model.runtime())


@pytest.fixture(scope="module")
def hift():
    return model.hift()


def flow_inputs(tokens=80, prompt_tokens=44):
    ids = torch.cat([tensor("voice.tokens")[:prompt_tokens], tensor("flow.tokens")[:tokens]])
    return ids, tensor("voice.mel")[: 2 * prompt_tokens], tensor("voice.embedding")


def test_the_flow_starts_from_upstreams_noise():
    assert_matches(starting_noise(torch.device("cpu"))[:480].T, "flow.noise", "flow")


def test_the_conditions_are_upstreams(flow):
    given, _ = flow.conditions(*flow_inputs(), lookahead=0, chunked=False)
    content, speaker, _ = given.chunk(3, dim=1)
    assert_matches(content.T, "flow.mu", "flow")
    assert_matches(speaker[0], "flow.speaker", "flow")


def test_one_step_has_upstreams_velocities(flow):
    conditions = flow.conditions(*flow_inputs(), lookahead=0, chunked=False)
    velocities = flow.velocities(tensor("flow.step3.x").T, conditions, TIMES[3], chunked=False)
    assert TIMES[3] == pytest.approx(expected("flow.step3.t").item())
    assert_matches(velocities.mT, "flow.step3.velocity", "flow")


@pytest.mark.parametrize(
    ("name", "inputs", "lookahead", "chunked"),
    [
        ("mel", {}, 0, False),
        ("mel_chunk_masked", {}, 0, True),
        ("mel_first_chunk", {"tokens": 34}, 3, True),
        ("mel_no_prompt", {"tokens": 30, "prompt_tokens": 0}, 0, False),
    ],
)
def test_the_spectrogram_is_upstreams(flow, name, inputs, lookahead, chunked):
    assert_matches(flow(*flow_inputs(**inputs), lookahead, chunked).T, f"flow.{name}", "flow")


def test_the_pitch_is_upstreams(hift):
    assert_matches(hift.f0_predictor(tensor("hift.mel").T), "hift.f0", "hift.f0")


def test_upstreams_excitation_is_filtered_to_upstreams_samples(hift):
    samples = hift(tensor("hift.mel").T, tensor("hift.source"))
    assert_matches(samples, "hift.wave", "hift.wave from the stored hift.source")


def test_the_same_noise_gives_upstreams_excitation_and_samples(hift):
    mel = tensor("hift.mel").T
    source = hift.excite(mel, torch.tensor(model.table_noise(0, 0, (480 * len(mel), 9))))
    assert_matches(source, "hift.source", "hift.source")
    assert_matches(hift(mel, source), "hift.wave", "hift.wave")


def test_no_noise_gives_upstreams_samples(hift):
    mel = tensor("hift.mel").T
    source = hift.excite(mel, torch.zeros(480 * len(mel), 9))
    assert_matches(hift(mel, source), "hift.wave_zero_noise", "hift.wave")
