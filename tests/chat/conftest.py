import pytest
from safetensors.torch import load_file, save_file

from tests.support import reference
from tests.support.chat_models import random_chat_model, scripted_chat_model
from tests.support.chats import SMOL
from tests.support.fleets import compact_fleet
from tests.support.processes import serve
from tests.support.random_models import random_qwen

_WEIGHTS = "model.safetensors"
_ENGINES = [
    "transformers",
    pytest.param("vllm", marks=[pytest.mark.vllm, pytest.mark.timeout(1500)]),
]


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    stand_in = random_qwen(folder / "stand-in", "qwen3", vocab_size=320)
    weights = {name: each.clone() for name, each in load_file(stand_in / _WEIGHTS).items()}
    weights["lm_head.weight"][299:] = 0  # Dots' control tokens, so that it never stops.
    save_file(weights, stand_in / _WEIGHTS, {"format": "pt"})
    return {
        "random": random_chat_model(folder / "random", max_position_embeddings=1024),
        "scripted": scripted_chat_model(folder / "scripted"),
        "stand-in": stand_in,
    }


@pytest.fixture(scope="session", params=_ENGINES)
def llm_fleet(request, tmp_path_factory, checkpoints):
    """Every family on one engine. Those from the references are there if the references are."""
    engine, folder = request.param, tmp_path_factory.mktemp("llm_fleet")
    own = ["random"] if engine == "vllm" else ["random", "scripted"]  # Each takes vLLM a minute.
    models = {name: {"source": str(checkpoints[name])} for name in own}
    models["smol"] = {"source": SMOL, "context": 2048}
    if reference.FOLDER.is_dir():
        for family in ("moss", "ultravox", "funaudiochat", "dots"):
            models[family] = {"source": str(reference.FOLDER / family / "checkpoint")}
        models["dots"]["decoder_source"] = str(checkpoints["stand-in"])
        if engine == "vllm":  # To an engine, that stand-in is the same Qwen3 as MOSS's.
            del models["dots"]
    settings = {"engine": engine, "dtype": "float32", "device": "cpu", "threads": 1}
    config = {"models": {name: model | settings for name, model in models.items()}}
    if engine == "vllm":  # Engines start side by side, and a worker that exits is replaced.
        patient = {"bus": {"worker_wait_s": 600}, "cache_dir": str(folder / "cache")}
        started = serve(folder, config | patient, seconds=1200)
    else:
        config["models"]["asr"] = {"source": "openai/whisper-tiny"}
        config["defaults"] = {"transcription": "asr"}
        started = compact_fleet(folder, config)
    with started as running:
        yield running
