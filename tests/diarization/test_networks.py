import importlib.util
import itertools
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from tests.support.audio import RATE, speak
from tests.support.campplus import REPOSITORY, SEGMENTATION, campplus_folder
from tests.support.channels import over_the_phone
from tests.support.needs import references
from tests.support.speakers import conversation, speaker_model, tower_of
from voxfleet_gateway.asr.diarization.centroids import Centroid
from voxfleet_gateway.asr.diarization.thresholds import SpeakerThresholds
from voxfleet_services.checkpoint import hub
from voxfleet_services.families.speaker import CAMPPLUS
from voxfleet_services.family import AudioClip
from voxfleet_services.nn.fbank import kaldi_fbank
from voxfleet_services.nn.onnx_model import OnnxModel
from voxfleet_services.provisioning.sources import locate
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError

SPAN = round(1.6 * RATE)


def embed(model, samples, *spans):
    return tower_of(model).encode([AudioClip(samples, spans=np.array(spans))])[0]["embeddings"]


def test_resemblyzer_agrees_with_pytorch():
    model, samples = speaker_model(), speak()[:SPAN]
    stored = torch.load(model.checkpoint.folder / "pretrained.pt", "cpu", weights_only=True)
    layers = {"lstm": torch.nn.LSTM(40, 256, 3), "linear": torch.nn.Linear(256, 256)}
    network = torch.nn.ModuleDict(layers)
    network.load_state_dict(stored["model_state"], strict=False)
    mel = spectrogram(
        samples * 10 ** (-24 / 20) / samples.std(),
        window_function(400),
        frame_length=400,
        hop_length=160,
        power=2,
        pad_mode="constant",
        mel_filters=mel_filter_bank(201, 40, 0, RATE / 2, RATE, "slaney", "slaney"),
    )
    with torch.no_grad():
        embedding = network.linear(network.lstm(torch.tensor(mel.T[:160]).float())[0][-1]).relu()
    np.testing.assert_allclose(
        embed(model, samples, (0, SPAN))[0], embedding / embedding.norm(), atol=1e-4
    )


def test_an_embedding_depends_on_neither_gain_nor_its_batch():
    spans = np.array([(0, SPAN), (RATE, RATE + 4000), (0, 0)])
    clips = [AudioClip(speak(), spans=spans), AudioClip(speak() / 100, spans=spans[1:2])]
    loud, quiet = (each["embeddings"] for each in tower_of(speaker_model()).encode(clips))
    assert loud.shape == (3, 256)
    assert np.isfinite(loud).all()
    np.testing.assert_allclose(quiet[0], loud[1], atol=1e-4)


def test_campplus_gives_each_span_the_same_embedding_in_a_batch():
    model, samples = speaker_model(campplus_folder(), "speaker"), speak()
    spans = [(at * 4000, at * 4000 + size) for at, size in enumerate([RATE] * 5 + [SPAN, RATE])]
    alone = np.concatenate([embed(model, samples, span) for span in spans])
    np.testing.assert_allclose(embed(model, samples, *spans), alone, atol=1e-4)


@pytest.mark.parametrize("is_campplus", [True, False])
def test_a_phone_line_raises_the_thresholds_between_two_voices(is_campplus):
    model = speaker_model(campplus_folder(), "speaker") if is_campplus else speaker_model()
    threshold = SpeakerThresholds.of(model.card.speaker_calibration).remembered
    spans = np.array([(0, SPAN), (SPAN, 2 * SPAN)])

    def rise(channel):
        woman, man = (
            Centroid.of(embed(model, channel(speak(voice=voice)), *spans), spans / RATE)
            for voice in ("woman", "man")
        )
        return threshold.between([woman], [man]).item() - threshold.base

    assert rise(np.asarray) == 0
    assert rise(over_the_phone) > 0.1


def test_the_segmentation_model_finds_a_change_of_voice_and_overlap():
    samples, turns = conversation("woman", "man", "woman", "man")
    samples[RATE // 2 : 2 * RATE] += speak(voice="man")[: 3 * RATE // 2]
    tower = tower_of(speaker_model(segmentation=SEGMENTATION))
    [segments] = tower.encode([AudioClip(samples, whole=True)])[0].values()

    def active(at):
        return {who for start, end, who in segments if start <= at * RATE < end}

    assert len(active(1.25)) == 2
    ends = [active(turn["end"] - 0.5) for turn in turns]
    assert all(len(a) == len(b) == 1 and a != b for a, b in itertools.pairwise(ends))
    assert tower.encode([AudioClip(samples[:0], whole=True)])[0]["segments"].shape == (0, 3)


def test_a_model_that_does_not_segment_is_refused(tmp_path):
    shutil.copy(references("cosyvoice2") / "checkpoint" / "campplus.onnx", tmp_path / "model.onnx")
    with pytest.raises(SetupError, match="is not pyannote's segmentation"):
        tower_of(speaker_model(segmentation=str(tmp_path)))


@pytest.mark.parametrize("failure", [hub.RefusedError, hub.UnreachableError])
def test_a_profile_does_without_what_the_hub_will_not_give(monkeypatch, failure):
    def fail(error):
        return Mock(side_effect=error("no"))

    monkeypatch.setattr(hub, "find_cached", fail(hub.NotCachedError))
    monkeypatch.setattr(hub, "list_files", fail(failure))
    settings = load_settings(profile="cpu")
    card = locate(settings.models["speaker"], settings.cache_dir).card
    assert (card.source, card.segmentation) == ("resemblyzer", "")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    alone = load_settings(profile="cpu").models["speaker"]
    assert alone.source == [REPOSITORY]
    assert locate(alone, settings.cache_dir).card.capabilities == ()


def test_only_campplus_is_taken_from_a_repository_of_many_models(monkeypatch, tmp_path):
    monkeypatch.setattr(hub, "list_files", lambda source: {CAMPPLUS: 28, "other.onnx": 900})
    family = speaker_model().family
    assert hub.download_size(REPOSITORY, family.downloads(family.roles))[0] == 28
    (tmp_path / CAMPPLUS).symlink_to(f"{campplus_folder()}/{CAMPPLUS}")
    (tmp_path / "other.onnx").touch()
    assert family.files(speaker_model(str(tmp_path)).checkpoint, ()) == [CAMPPLUS]


def test_a_prepared_model_runs_without_pytorch_or_its_package():
    model = speaker_model()
    model.family.prepare(model.checkpoint)
    program = f"""
import sys
import voxfleet_services.worker.process
from tests.support.speakers import speaker_model, tower_of
tower_of(speaker_model()).warm_up()
tower_of(speaker_model({campplus_folder()!r}, segmentation={SEGMENTATION!r})).warm_up()
sys.exit(bool({{"torch", "resemblyzer"}} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_an_onnx_model_reads_filter_banks_less_their_mean(tmp_path):
    shutil.copy(references("cosyvoice2") / "checkpoint" / "campplus.onnx", tmp_path)
    model, samples = speaker_model(str(tmp_path), "speaker"), speak()[RATE : RATE + SPAN]
    fbank = kaldi_fbank(samples * 10 ** (-24 / 20) / samples.std())
    embedding = OnnxModel(model.checkpoint, "campplus.onnx").run(fbank - fbank.mean(axis=0))
    [found] = embed(model, samples, (0, SPAN))
    np.testing.assert_allclose(found, embedding / np.linalg.norm(embedding), atol=1e-3)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["campplus.onnx", "speech_tokenizer_v2.onnx"], "has several models"),
        (["speech_tokenizer_v2.onnx"], r"should take one input of \[batch, frames, 80\]"),
        ([], "not a whole speaker checkpoint"),
    ],
)
def test_a_folder_without_one_speaker_model_is_refused(tmp_path, files, message):
    for name in files:
        shutil.copy(references("cosyvoice2") / "checkpoint" / name, tmp_path)
    with pytest.raises(SetupError, match=message):
        tower_of(speaker_model(str(tmp_path), "speaker"))


def test_a_missing_tensor_is_named(tmp_path):
    torch.save(
        {"model_state": {"linear.weight": torch.zeros(256, 256)}}, tmp_path / "pretrained.pt"
    )
    with pytest.raises(SetupError, match=r"lacks the tensor linear\.bias"):
        tower_of(speaker_model(str(tmp_path)))


def test_without_the_package_a_config_file_fails(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match="pip install --no-deps resemblyzer"):
        speaker_model.__wrapped__()
