import numpy as np
import pytest

from tests.support.audio import RATE, decode, encode, speak
from tests.support.diarization import over_the_phone
from voxfleet_gateway.asr.diarization.bandwidth import narrowband_share
from voxfleet_gateway.asr.diarization.utterances import sliding_spans


def share(samples):
    return narrowband_share(samples, sliding_spans(0, len(samples) / RATE, 1.2, 1.2))


@pytest.mark.parametrize("voice", ["woman", "man"])
@pytest.mark.parametrize("gain", [1, 0.01])
def test_a_phone_call_is_narrowband_even_under_hiss(voice, gain):
    speech = speak(voice=voice)
    call = over_the_phone(speech)
    hiss = np.random.default_rng(0).normal(0, call.std() / 30, len(call))
    resampled = decode(encode(speech, output_rate=8000))
    found = [share(each * gain) for each in (speech, call, call + hiss, resampled)]
    assert found == [0, 1, 1, 1]


def test_a_caller_on_a_wideband_recording_is_narrowband():
    samples = np.concatenate([speak()[: 2 * RATE], over_the_phone(speak())[: 2 * RATE]])
    assert narrowband_share(samples, np.array([(0, 1), (1, 2), (2, 3), (3, 4)])) == 0.5


@pytest.mark.parametrize("span", [(0, 0), (0, 0.02), (-0.01, 0.5), (0.5, 2), (3, 4)])
def test_silence_and_spans_beyond_the_audio_are_not_narrowband(span):
    assert narrowband_share(np.zeros(RATE, np.float32), np.array([span])) == 0
