"""The GPU profiles' budgets, against the published models' sizes."""

import math
import os
import subprocess

import pytest

from benchmarks.gpu import sizes
from tests.deploy.tools import ROOT
from voxfleet_services.provisioning.preflight import CUDA_CONTEXT_GB, check_fit, gpu_shares
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.messages import Capability, Role

GIB = 2**30
BLOCK_TOKENS = 16
"""vLLM's default on a GPU. It holds one block back."""

QWEN3_8B = {"hidden_size": 4096, "intermediate_size": 12_288, "num_hidden_layers": 36}
DECODERS = {
    "OpenMOSS-Team/MOSS-Transcribe-Diarize": sizes.MOSS_DECODER,
    "Qwen/Qwen3-1.7B": sizes.MOSS_DECODER | {"hidden_size": 2048, "intermediate_size": 6144},
    "FunAudioLLM/Fun-Audio-Chat-8B": {
        **sizes.MOSS_DECODER,
        **QWEN3_8B,
        "num_attention_heads": 32,
        "tie_word_embeddings": False,
    },
    "FunAudioLLM/CosyVoice2-0.5B": {
        "vocab_size": 6564,
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_hidden_layers": 24,
        "num_attention_heads": 14,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "tie_word_embeddings": False,
    },
}
every_profile = pytest.mark.parametrize("profile", ["gpu", "gpu-large"])


def weight_bytes(it):
    heads = it["num_attention_heads"] + it["num_key_value_heads"]
    layer = 2 * heads * it["head_dim"] + 3 * it["intermediate_size"]
    tables = it["vocab_size"] * (1 if it["tie_word_embeddings"] else 2)
    return 2 * it["hidden_size"] * (it["num_hidden_layers"] * layer + tables)


@pytest.mark.parametrize(
    ("profile", "workers", "budget_gb", "smallest_card_gb"),
    [("gpu", 9, 20, 21.95), ("gpu-large", 10, 42, 44.4)],
)
def test_a_profile_keeps_to_its_budget(profile, workers, budget_gb, smallest_card_gb):
    (shares,) = gpu_shares(load_settings(profile=profile)).values()
    assert len(shares) == workers
    assert min(shares.values()) > CUDA_CONTEXT_GB
    assert round(sum(shares.values()), 2) <= budget_gb
    assert check_fit("cuda:0", shares, smallest_card_gb).status == "ok"
    too_small = check_fit("cuda:0", shares, 16)
    assert too_small.status == "FAILED"
    assert "moss decoder" in too_small.text


@every_profile
@pytest.mark.parametrize("name", ["moss", "chat", "cosyvoice2"])
def test_an_engine_has_memory_for_its_weights_and_a_whole_context(profile, name):
    model = load_settings(profile=profile).models[name]
    it = DECODERS[model.source[0]]
    token_bytes = 2 * 2 * it["num_hidden_layers"] * it["num_key_value_heads"] * it["head_dim"]
    blocks = math.ceil(model.context / BLOCK_TOKENS) + 1
    assert blocks * BLOCK_TOKENS * token_bytes <= model.cache_gb * GIB
    role, working_gb = (Role.SPEECH_TOKENS, 0.35) if name == "cosyvoice2" else (Role.DECODER, 0.65)
    assert weight_bytes(it) / GIB + model.cache_gb + working_gb <= model.placement(role).memory_gb


def test_replicas_and_tensor_parallelism_are_counted_with_their_contexts():
    chat = {"device": "cuda:1", "tensor_parallel": 2, "replicas": 3, "memory_gb": 10}
    shares = gpu_shares(load_settings(profile="gpu", models={"chat": chat}))
    assert [*shares["cuda:1"].values(), *shares["cuda:2"].values()] == pytest.approx([31.2, 31.2])


@every_profile
def test_translations_go_to_a_whisper_that_can_unless_the_user_brings_a_model(profile):
    settings = load_settings(profile=profile)
    translator = settings.models[settings.defaults[Capability.TRANSLATION]]
    assert translator.source == ["openai/whisper-small"]
    assert not load_settings(profile=profile, sources=["openai/whisper-large-v3"]).defaults


@pytest.mark.parametrize(
    ("given", "variables", "extra"),
    [
        ("ARGS=", {}, "cpu"),
        ("ARGS=--profile gpu", {}, "vllm"),
        ("ARGS=--port 0 --profile=gpu-large", {}, "vllm"),
        ("ARGS=--profile   'gpu' --host ::1", {}, "vllm"),
        ('ARGS=--profile="gpu"', {}, "vllm"),
        ("ARGS=--profile gpu --profile cpu", {}, "cpu"),
        ("ARGS=--data-dir gpu", {}, "cpu"),
        ("ARGS=--port 0", {"VOXFLEET_PROFILE": "gpu"}, "vllm"),
        ("VOXFLEET_PROFILE=gpu-large", {}, "vllm"),
        ("ARGS=--profile cpu", {"VOXFLEET_PROFILE": "gpu"}, "cpu"),
        ("ARGS=-c fleet.yaml", {"VOXFLEET_PROFILE": "gpu"}, "cpu"),
        ("ARGS=", {"VOXFLEET_PROFILE": "gpu", "VOXFLEET_CONFIG": "fleet.yaml"}, "cpu"),
        ("EXTRA=vllm", {"VOXFLEET_CONFIG": "fleet.yaml"}, "vllm"),
    ],
)
def test_make_run_installs_the_extra_of_the_profile(tmp_path, given, variables, extra):
    folders = f"VENV={tmp_path}/cpu", f"GPU_VENV={tmp_path}/vllm"
    commands = subprocess.check_output(
        ["make", "--dry-run", "run", given, *folders],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"]} | variables,
        text=True,
    )
    assert f"--editable '.[{extra}]'" in commands
    assert "resemblyzer" in commands
    assert commands.splitlines()[-1].startswith(f"{tmp_path}/{extra}/bin/voxfleet serve")
