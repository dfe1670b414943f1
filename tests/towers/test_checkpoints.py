"""What is read from a checkpoint, and what is said about one that cannot be used."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.towers.models import (
    DOTS,
    FUN,
    MODELS,
    MOSS,
    OLD_ULTRAVOX,
    ULTRAVOX,
    each_model,
    embeddings,
    rewrite_tensors,
)
from voxfleet_services.families.cosyvoice2.config import CosyVoice2Config
from voxfleet_shared.errors import SetupError

each_tensor = pytest.mark.parametrize(
    ("model", "name"),
    [
        (MOSS, "model.vq_adaptor.layers.3.bias"),
        (ULTRAVOX, "audio_tower.layers.1.fc2.weight"),
        (OLD_ULTRAVOX, "multi_modal_projector.ln_post.weight"),
        (FUN, "continuous_audio_tower.proj.weight"),
        (DOTS, "audio_encoder.dots_encoder.speech_encoder.conv2d2.bias"),
    ],
    ids=str,
)


def setting(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


@each_tensor
def test_a_missing_tensor_is_named(model, name, tmp_path):
    checkpoint = model.copy(tmp_path)
    rewrite_tensors(checkpoint, lambda found: {key: found[key] for key in found.keys() - {name}})
    with pytest.raises(SetupError, match=f"lacks the tensor {re.escape(name)}"):
        model.load(checkpoint)


@each_tensor
def test_a_misshapen_tensor_is_named(model, name, tmp_path):
    checkpoint = model.copy(tmp_path)
    rewrite_tensors(
        checkpoint, lambda found: {key: it[1:] if key == name else it for key, it in found.items()}
    )
    with pytest.raises(SetupError, match=f"{re.escape(name)} .* has shape"):
        model.load(checkpoint)


@pytest.mark.parametrize(
    ("model", "path", "value"),
    [
        (MOSS, "audio_config.activation_function", "relu"),
        (ULTRAVOX, "audio_latency_block_size", 100),
        (ULTRAVOX, "num_projector_layers", 2),
        (ULTRAVOX, "projector_act", "gelu"),
        (ULTRAVOX, "audio_model_lora_config", {"r": 8}),
        (ULTRAVOX, "text_model_lora_config", {"r": 8}),
        (ULTRAVOX, "audio_config.model_type", "wav2vec2"),
        (FUN, "audio_config.continuous_features_mode", "concatenate"),
        (FUN, "audio_config.activation_function", "relu"),
        (FUN, "audio_config.n_window", 64),
        (DOTS, "audio_config.encoder_type", "whisper"),
        (DOTS, "audio_config.use_causal", True),
        (DOTS, "audio_config.use_conv2d_stem", False),
        (DOTS, "audio_config.use_rope", False),
        (DOTS, "audio_config.use_rms_norm", False),
        (DOTS, "audio_config.merge_factor", 2),
        (DOTS, "audio_config.sampling_rate", 24_000),
        (DOTS, "audio_config.rope_parameters.rope_type", "yarn"),
        (DOTS, "audio_config.whisper_config.activation_function", "gelu"),
    ],
    ids=str,
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(model, path, value, tmp_path):
    checkpoint = model.copy(tmp_path, setting(path, value))
    with pytest.raises(SetupError, match=path.rpartition(".")[2]):
        model.load(checkpoint)


@pytest.mark.parametrize("code", [None, 6565])
def test_adding_a_speech_code_that_does_not_exist_is_refused(code, tmp_path):
    changes = {"continuous_features_mode": "add", "pad_token_id": code}
    with pytest.raises(SetupError, match="pad_token_id"):
        FUN.load(FUN.copy(tmp_path, {"audio_config": changes}))


def test_another_kind_of_tower_is_refused_for_its_kind(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    checkpoint = OLD_ULTRAVOX.checkpoint()
    parts = checkpoint.parts | {"tower": replace(checkpoint, folder=tmp_path)}
    with pytest.raises(SetupError, match=r"model_type.*wav2vec2"):
        OLD_ULTRAVOX.load(replace(checkpoint, parts=parts))


def test_ultravox_prefers_its_own_tower_to_the_one_it_was_tuned_from(tmp_path):
    checkpoint = ULTRAVOX.checkpoint()
    whisper = checkpoint.read_json("config.json")["audio_config"]
    (tmp_path / "config.json").write_text(json.dumps(whisper))
    parts = checkpoint.parts | {"tower": replace(checkpoint, folder=tmp_path)}
    [rows] = embeddings(ULTRAVOX.load(replace(checkpoint, parts=parts)), [ULTRAVOX.clips()["sky"]])
    assert np.abs(rows - ULTRAVOX.expected("sky")).max() < 1e-4


def test_ultravox_takes_its_width_from_an_inline_decoder(tmp_path):
    checkpoint = ULTRAVOX.copy(tmp_path, {"text_config": {"hidden_size": 96}})
    assert ULTRAVOX.config_class.read(replace(checkpoint, parts={})).width == 96


@pytest.mark.parametrize(
    ("processor", "seconds"),
    [({"time_marker_every_seconds": 5}, 5), ({}, 2), ({"enable_time_marker": False}, 0)],
)
def test_moss_takes_its_time_markers_from_the_processor(processor, seconds, tmp_path):
    checkpoint = MOSS.copy(tmp_path)
    (tmp_path / "processor_config.json").write_text(json.dumps(processor))
    assert MOSS.config_class.read(checkpoint).marker_seconds == seconds


def test_dots_names_its_audio_tokens_in_the_order_of_a_prompt():
    tokens = DOTS.config_class.read(DOTS.checkpoint()).audio_tokens
    assert tokens == ("<|audio_comp_start|>", "<|audio_comp_pad|>", "<|audio_comp_end|>")


@each_model
def test_a_cpu_batches_in_float32_and_refuses_int8(model):
    tower = model.load()
    tower.warm_up()
    assert (tower.variant, tower.batch_size > 1) == ("float32", True)
    assert model.load(batch_size=7).batch_size == 7
    with pytest.raises(SetupError, match="int8"):
        model.load(dtype="int8")


def test_every_familys_settings_are_read_without_torch():
    configs = [CosyVoice2Config, *(model.config_class for model in MODELS)]
    modules = ", ".join(config.__module__ for config in configs)
    code = f"import sys, {modules}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
