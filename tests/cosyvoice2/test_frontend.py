"""From a clip to a voice."""

import numpy as np
import pytest
from safetensors.numpy import load, save

from tests.cosyvoice2 import model
from tests.cosyvoice2.model import assert_matches, expected
from tests.support import reference
from voxfleet_services.families.cosyvoice2.vocoder import VoiceEncoder, flow_mel, tokenizer_mel
from voxfleet_services.nn.fbank import kaldi_fbank
from voxfleet_shared.errors import InvalidRequestError, SetupError


@pytest.fixture(scope="module")
def encoder():
    return VoiceEncoder(model.checkpoint(), model.runtime())


@pytest.fixture
def clip():
    return expected("frontend.wave_16k"), reference.samples(model.FAMILY, model.cases()["voice"])


def silence(seconds):
    return [np.zeros(round(seconds * rate), np.float32) for rate in (16_000, 24_000)]


def test_the_features_are_upstreams(clip):
    samples_16k, samples_24k = clip
    fbank = kaldi_fbank(samples_16k)
    features = {
        "whisper_log_mel": tokenizer_mel(samples_16k),
        "fbank": fbank,
        "fbank_centered": fbank - fbank.mean(axis=0),
        "mel_24k": flow_mel(samples_24k, model.config().feat_extractor),
    }
    for name, values in features.items():
        assert_matches(values, f"frontend.{name}", "frontend features")


def test_a_stored_voice_is_upstreams(encoder, clip):
    voice = load(save(encoder.encode(*clip)))
    np.testing.assert_array_equal(voice["tokens"], expected("voice.tokens"), strict=True)
    assert_matches(voice["mel"], "voice.mel", "frontend features")
    assert_matches(voice["speaker"], "voice.embedding", "voice.embedding")


def test_frames_are_trimmed_when_the_tokens_end_first(encoder, clip):
    samples_16k, samples_24k = clip
    voice = encoder.encode(samples_16k, np.tile(samples_24k, 2))
    np.testing.assert_array_equal(voice["tokens"], expected("frontend.speech_tokens"))
    assert len(voice["mel"]) == 2 * len(voice["tokens"])


@pytest.mark.parametrize("seconds", [0.5, 1.2345, 30])
def test_any_allowed_length_gives_two_finite_frames_for_each_token(encoder, seconds):
    voice = encoder.encode(*silence(seconds))
    assert len(voice["mel"]) == 2 * len(voice["tokens"]) == 2 * int(25 * seconds)
    assert all(np.isfinite(values).all() for values in voice.values())


@pytest.mark.parametrize("seconds", [0, 0.49, 30.01])
def test_a_clip_of_another_length_is_refused(encoder, seconds):
    with pytest.raises(InvalidRequestError, match=f"from 0.5 to 30 s, not {seconds} s"):
        encoder.encode(*silence(seconds))


def test_warming_up_runs_the_networks():
    runtime = model.runtime()
    VoiceEncoder(model.checkpoint(), runtime).warm_up()
    assert runtime.heartbeat.is_set()


@pytest.mark.parametrize("name", ["campplus.onnx", "speech_tokenizer_v2.onnx"])
def test_a_broken_or_missing_network_is_named(name, tmp_path):
    checkpoint = model.copy(tmp_path)
    (tmp_path / name).write_bytes(b"not a network")
    with pytest.raises(SetupError, match=f"cannot read {name}"):
        VoiceEncoder(checkpoint, model.runtime())
    (tmp_path / name).unlink()
    with pytest.raises(SetupError, match=f"lacks the file {name}"):
        VoiceEncoder(checkpoint, model.runtime())
