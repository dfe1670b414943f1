import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import reference
from tests.support.chat_models import random_chat_model
from tests.support.needs import references
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.engines.engine import LanguageModel
from voxfleet_services.engines.vllm.launch import Hardware, engine_arguments
from voxfleet_services.llm.backbone import Backbone
from voxfleet_services.llm.prompt_builder import PromptBuilder
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.registry import family_named
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import EngineConfig, ModelConfig
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role


@pytest.fixture
def located(tmp_path):
    return lambda folder, **keys: locate(
        ModelConfig(source=[str(folder)], **keys), tmp_path / "cache"
    )


def described(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return Checkpoint(folder, "model", folder)


def stored_shapes(backbone):
    return {backbone.stored_name(name): list(shape) for name, shape in backbone.shapes().items()}


def test_the_full_size_decoders_are_those_released(tmp_path):
    references("moss")
    moss = reference.full_size("moss")
    backbone = family_named("moss").backbone(described(tmp_path, moss["config"]))
    assert stored_shapes(backbone) == {n: s for n, s in moss["tensors"].items() if "language" in n}

    ultravox = reference.full_size("ultravox")["models"]["fixie-ai/ultravox-v0_6-qwen-3-32b"]
    backbone = Backbone.whole(described(tmp_path, ultravox["text_model_config"]))
    assert stored_shapes(backbone) == ultravox["text_model_tensors"]

    fun = reference.full_size("funaudiochat")
    shapes = stored_shapes(
        family_named("funaudiochat").backbone(described(tmp_path, fun["config"]))
    )
    assert fun["text_embedding"] in shapes
    assert all(name.startswith(tuple(fun["prefixes"]["language_model"])) for name in shapes)
    assert (
        sum(torch.Size(s).numel() for s in shapes.values()) == fun["parameters"]["language_model"]
    )


def test_dots_own_decoder_is_launched_without_its_towers(located, tmp_path):
    folder = shutil.copytree(references("dots") / "checkpoint", tmp_path / "dots")
    assert located(folder).card.roles == (Role.ENCODER,)
    for shard in json.loads((folder / "model.safetensors.index.json").read_text())[
        "weight_map"
    ].values():
        (folder / shard).touch()
    model = located(folder)
    assert model.card.roles == (Role.ENCODER, Role.DECODER)
    backbone = model.family.backbone(model.checkpoint)
    decoder = LanguageModel(backbone.loadable_folder(), "dots", 4096, backbone.vllm_args)
    arguments = engine_arguments(
        decoder, EngineConfig(tensor_parallel=8), Runtime("cuda"), Hardware(80)
    )
    wanted = {"model": str(folder), "enable_prompt_embeds": True, "language_model_only": True}
    assert arguments.items() >= (wanted | {"tensor_parallel_size": 8}).items()


def test_ultravox_finds_its_parts_beside_itself(located):
    model = located(references("ultravox") / "checkpoint_ln_post")
    parts = {name: part.folder.name for name, part in model.checkpoint.parts.items()}
    assert parts == {"tower": "whisper", "decoder": "text_model"}
    assert PromptBuilder(
        model.checkpoint, model.family.prompt_format(model.checkpoint), 448
    ).stop_ids == {
        406,
        408,
    }


@pytest.mark.parametrize("inline", [True, False])
def test_ultravox_with_its_decoder_inside(located, tmp_path, inline):
    folder = shutil.copytree(references("ultravox") / "checkpoint", tmp_path / "model")
    decoder = load_file(folder / "text_model" / "model.safetensors")
    inside = {f"language_model.{name}": tensor for name, tensor in decoder.items()}
    save_file(load_file(folder / "model.safetensors") | inside, folder / "whole")
    (folder / "whole").rename(folder / "model.safetensors")
    (folder / "text_model" / "model.safetensors").unlink()
    if inline:
        own, text = (
            json.loads((f / "config.json").read_text()) for f in (folder, folder / "text_model")
        )
        described(folder, own | {"text_config": text, "text_model_id": "owner/never-fetched"})
    model = located(folder)
    exported = Checkpoint(model.family.backbone(model.checkpoint).loadable_folder(), "", tmp_path)
    torch.testing.assert_close(exported.tensors(exported.shapes()), decoder, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("tensor", "message"), [(None, "lacks the"), (torch.zeros(7), r"shape \[7\]")]
)
def test_a_decoders_missing_or_misshapen_tensor_is_named(located, tmp_path, tensor, message):
    file, name = random_chat_model(tmp_path / "model") / "model.safetensors", "model.norm.weight"
    weights = {key: value.clone() for key, value in load_file(file).items() if key != name}
    save_file(weights | ({} if tensor is None else {name: tensor}), file)
    model = located(file.parent)
    with pytest.raises(SetupError, match=message) as caught:
        model.family.prepare(model.checkpoint)
    assert name in caught.value.message


def test_settings_that_cannot_be_honoured_are_refused(located, tiny, tmp_path):
    folder = random_chat_model(tmp_path / "model", width=96)
    with pytest.raises(SetupError, match="the whisper family has no setting 'engine'"):
        located(tiny.checkpoint.folder, engine="vllm")
    with pytest.raises(SetupError, match="the text family has no setting 'fast_path'"):
        located(folder, fast_path=True)
    with pytest.raises(SetupError, match=r"context is 5000, but .* has 4096"):
        _ = located(folder, context=5000).card
    with pytest.raises(SetupError, match=r"rows of 64, but the decoder .* takes 96"):
        _ = located(references("dots") / "checkpoint", decoder_source=str(folder)).card


def test_only_a_family_with_graphs_takes_the_setting(located):
    for family in ("moss", "cosyvoice2"):
        folder = references(family) / "checkpoint"
        assert located(folder, cuda_graphs=False).config.cuda_graphs is False
    with pytest.raises(SetupError, match="piper family has no setting 'cuda_graphs'"):
        located(folder, family="piper", cuda_graphs=False)


def test_a_checkpoints_own_sampling_is_the_default_only_for_itself(located):
    folder = references("ultravox") / "checkpoint"
    assert located(folder).card.sampling.temperature == 1
    sampling = located(folder / "text_model").card.sampling
    assert (sampling.temperature, sampling.top_k, sampling.top_p) == (0.6, 20, 0.95)
