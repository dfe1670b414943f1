"""The models that the fleet serves, and the stages that a fault can be aimed at."""

from typing import Any

from tests.support import reference
from tests.support.voices import SOURCE
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.messages import Role

STAGES = {
    ModelStage("whisper", Role.ENCODER): "transcription",
    ModelStage("whisper", Role.DECODER): "streamed transcription",
    ModelStage("chat", Role.DECODER): "streamed chat",
    ModelStage("piper", Role.VOCODER): "speech",
    ModelStage("ultravox", Role.ENCODER): "spoken call",
    ModelStage("ultravox", Role.DECODER): "ultravox chat",
    ModelStage("funaudiochat", Role.ENCODER): "funaudiochat chat",
    ModelStage("funaudiochat", Role.DECODER): "funaudiochat chat",
    ModelStage("moss", Role.ENCODER): "moss transcription",
    ModelStage("moss", Role.DECODER): "moss transcription",
    ModelStage("dots", Role.ENCODER): "dots embedding",
    ModelStage("cosyvoice2", Role.SPEECH_TOKENS): "cloned speech",
    ModelStage("cosyvoice2", Role.VOCODER): "cloned speech",
}
"""Each with a kind of request that gives it work."""
ON_VLLM = (ModelStage("ultravox", Role.DECODER), ModelStage("cosyvoice2", Role.SPEECH_TOKENS))
"""One for each role that has an engine, since an engine takes a minute and a gigabyte to start."""
TINY = ("ultravox", "funaudiochat", "moss", "dots", "cosyvoice2")
"""These run from the references' checkpoints."""

# With these, and with Piper's noise off, a request's answer is the same to the last byte.
_REPEATABLE = {"device": "cpu", "dtype": "float32", "threads": 1}
_PUBLISHED = {
    "whisper": {"family": "whisper", "source": "openai/whisper-tiny"},
    "chat": {"family": "text", "source": "HuggingFaceTB/SmolLM2-135M-Instruct"},
    "piper": {"family": "piper", "source": SOURCE},
}


def served_stages() -> list[ModelStage]:
    return [stage for stage in STAGES if stage.model not in TINY or reference.FOLDER.is_dir()]


def model_settings(engine: str) -> dict[str, dict[str, Any]]:
    models: dict[str, dict[str, Any]] = dict(_PUBLISHED)
    if reference.FOLDER.is_dir():
        for name in TINY:
            models[name] = {"source": str(reference.FOLDER.resolve() / name / "checkpoint")}
        models["dots"]["batch_size"] = 1  # Its rows are compared, and a batch rounds differently.
        for stage in ON_VLLM:
            models[stage.model]["engine"] = engine
    return {name: model | _REPEATABLE for name, model in models.items()}
