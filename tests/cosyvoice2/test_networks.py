"""The flow and the vocoder, each against upstream's values."""

import pytest
import torch

from tests.cosyvoice2 import model
from tests.cosyvoice2.model import assert_matches, expected, tensor
from voxfleet_services.families.cosyvoice2.flow import TIMES, starting_noise
from voxfleet_services.families.cosyvoice2.synthesis import load_flow


@pytest.fixture(scope="module")
def flow():
    model.runtime().between_steps()
    return load_flow(model.config().flow, model.checkpoint(), model.runtime())


@pytest.fixture(scope="module")
def hift():
    return model.hift()


def test_the_flow_starts_from_upstreams_noise():
    assert_matches(starting_noise(torch.device("cpu"))[:480].T, "flow.noise", "flow")


def test_the_conditions_are_upstreams(flow):
    given = flow.conditions(model.flow_inputs()["flow.mel"])
    content, speaker, _ = given.chunk(3, dim=1)
    assert_matches(content.T, "flow.mu", "flow")
    assert_matches(speaker[0], "flow.speaker", "flow")


def test_one_step_has_upstreams_velocities(flow):
    conditions = flow.conditions(model.flow_inputs()["flow.mel"])
    velocities = flow.velocities(tensor("flow.step3.x").T[None], conditions[None], TIMES[3], None)
    assert TIMES[3] == pytest.approx(expected("flow.step3.t").item())
    assert_matches(velocities[:, 0].mT, "flow.step3.velocity", "flow")


@pytest.mark.parametrize("together", [1, 4])
def test_the_spectrogram_is_upstreams(flow, together):
    names, inputs = zip(*model.flow_inputs().items(), strict=True)
    mels = [mel for at in range(0, 4, together) for mel in flow(inputs[at : at + together])]
    for name, mel in zip(names, mels, strict=True):
        assert_matches(mel.T, name, "flow")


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
