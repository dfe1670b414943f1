"""The tower and the decoder, against the reference implementation in transformers."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from tests.support import audio
from voxfleet_services.family import AudioClip, EncodedWindow
from voxfleet_services.nn.logmel import LogMel
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.transcription import DecodingOptions, TranscribeTask


def features(samples, bins=80):
    extractor = WhisperFeatureExtractor(feature_size=bins)
    return extractor(samples, sampling_rate=audio.RATE, return_tensors="pt").input_features


def distance(found, expected):
    return np.linalg.norm(found.astype("f") - expected) / np.linalg.norm(expected)


def encoded(model, *clips, **runtime):
    return model.family.load_tower(model.checkpoint, Runtime(cores=Cores(1), **runtime)).encode(
        clips
    )


def window(embeddings, **decoding):
    task = TranscribeTask(embeddings="", seconds=5, decoding=DecodingOptions(**decoding))
    return EncodedWindow(task, embeddings)


@pytest.fixture(scope="module")
def reference(tiny):
    return WhisperForConditionalGeneration.from_pretrained(tiny.checkpoint.folder).eval()


@pytest.fixture(scope="module")
def states(reference):
    with torch.no_grad():
        return reference.model.encoder(features(audio.speak())).last_hidden_state[0].numpy()


@pytest.fixture(scope="module")
def transcriber(tiny):
    return tiny.family.load_asr_decoder(tiny.checkpoint, Runtime(dtype="float32", cores=Cores(1)))


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("length", [1, 12_345, 479_900, 480_000])
def test_log_mel_matches(bins, length):
    samples = np.resize(audio.speak()[8000:], length)
    found = LogMel(bins)(torch.tensor(samples), 3000)
    assert torch.allclose(found, features(samples, bins)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("runtime", "exact"), [({"fast_path": False}, False), ({"fast_path": True}, True)]
)
def test_the_exact_path_matches(tiny, states, runtime, exact):
    [found] = encoded(tiny, AudioClip(audio.speak(), exact), dtype="float32", **runtime)
    assert "repeats" not in found
    assert distance(found["states"], states) < 1e-4


@pytest.mark.parametrize("dtype", ["auto", "float32", "bfloat16"])
def test_the_fast_path_sends_a_third_of_the_states_and_keeps_the_words(tiny, transcriber, dtype):
    [found] = encoded(tiny, AudioClip(audio.speak()), dtype=dtype)
    assert len(found["states"]) < 500
    assert found["repeats"].sum() == 1500
    assert audio.words(transcriber.transcribe([window(found)])[0].text) == audio.words(
        audio.SENTENCE
    )


def test_int8_stays_close_to_the_reference(tiny, states):
    [found] = encoded(tiny, AudioClip(audio.speak(), exact=True), dtype="int8")
    assert 0 < distance(found["states"], states) < 0.06


@pytest.mark.parametrize(
    ("dtype", "exact"), [("bfloat16", False), ("bfloat16", True), ("int8", False)]
)
def test_a_lower_precision_stays_close_to_float32(tiny, dtype, exact):
    clip = AudioClip(audio.speak(), exact)
    [found], [expected] = (encoded(tiny, clip, dtype=each) for each in (dtype, "float32"))
    assert 0 < distance(found["states"], expected["states"]) < 0.06


def test_int8_runs_without_torch():
    script = """
import sys
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import ModelConfig, Settings
model = locate(ModelConfig(source=["openai/whisper-tiny"]), Settings().cache_dir)
for load in (model.family.load_tower, model.family.load_asr_decoder):
    load(model.checkpoint, Runtime(dtype="int8")).warm_up()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_rows_added_to_round_a_length_change_nothing(tiny, monkeypatch):
    tower = tiny.family.load_tower(tiny.checkpoint, Runtime(dtype="float32", cores=Cores(1)))
    clips = [AudioClip(audio.speak())]
    [expected] = tower.encode(clips)
    monkeypatch.setattr(tower._encoder, "_length_step", 500)
    [found] = tower.encode(clips)
    assert distance(found["states"], expected["states"]) < 1e-5


def test_a_clip_does_not_depend_on_its_batch_mates(tiny, transcriber):
    clips = [
        AudioClip(audio.speak(), True),
        AudioClip(audio.speak("Hello.")),
        AudioClip(audio.speak("Go on."), True),
    ]
    together = encoded(tiny, *clips, dtype="float32")
    [alone] = encoded(tiny, clips[2], dtype="float32")
    assert distance(together[2]["states"], alone["states"]) < 1e-5
    windows = [window(together[0]), window(together[1], prompt="Greetings."), window(together[2])]
    one_by_one = [transcriber.transcribe([each])[0].text for each in windows]
    assert [result.text for result in transcriber.transcribe(windows)] == one_by_one


def test_the_decoder_gives_the_reference_tokens_and_logprobs(reference, states, transcriber):
    options = {"languages": ("en",), "with_words": True, "with_logprobs": True}
    [result] = transcriber.transcribe([window({"states": states}, **options)])
    tokens = [token for word in result.words for token in word.tokens]
    mel = features(audio.speak())
    assert tokens == reference.generate(mel, language="en", task="transcribe")[0].tolist()
    with torch.no_grad():
        ids = torch.tensor([[50258, 50259, 50359, 50363, *tokens]])
        logprobs = reference(mel, decoder_input_ids=ids).logits[0, 3:-1, :50257].log_softmax(-1)
    expected = logprobs[range(len(tokens)), tokens].tolist()
    assert [each.logprob for each in result.logprobs] == pytest.approx(expected, abs=1e-3)
    by_token = iter(np.exp(expected))
    first_two = [np.prod([next(by_token) for _ in word.tokens]) for word in result.words[:2]]
    assert [word.probability for word in result.words[:2]] == pytest.approx(first_two, abs=0.02)


def test_states_that_overflowed_are_an_error_and_not_a_text(states, transcriber):
    with pytest.raises(TaskFailedError, match="not finite"):
        transcriber.transcribe([window({"states": np.full_like(states, np.inf)})])
