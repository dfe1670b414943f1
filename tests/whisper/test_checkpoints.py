"""Folders in the layouts that people have."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import WhisperConfig, WhisperForConditionalGeneration

from tests.support import audio
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import AudioClip, EncodedWindow
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_shared.config import ModelConfig
from voxfleet_shared.errors import SetupError
from voxfleet_shared.transcription import DecodingOptions, TranscribeTask


@pytest.fixture
def folder(tiny, tmp_path):
    return shutil.copytree(tiny.checkpoint.folder, tmp_path / "my model")


def located(folder):
    return locate(ModelConfig(source=[str(folder)]), folder.parent / "cache")


def run(folder):
    model = located(folder)
    family, checkpoint = model.family, model.checkpoint
    runtime = Runtime(dtype="float32", cores=Cores(1))  # In int8, each folder would be exported.
    [embeddings] = family.load_tower(checkpoint, runtime).encode([AudioClip(audio.speak())])
    task = TranscribeTask(embeddings="", seconds=5, decoding=DecodingOptions(with_words=True))
    transcriber = family.load_asr_decoder(checkpoint, runtime)
    return transcriber.transcribe([EncodedWindow(task, embeddings)])[0]


def take_weights(folder):
    weights = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    return weights


def as_bfloat16_shards(folder):
    weights = take_weights(folder)
    shards = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(weights)}
    for shard in set(shards.values()):
        save_file(
            {k: v.bfloat16() for k, v in weights.items() if shards[k] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def as_an_old_fine_tune(folder):
    torch.save({k: v.half() for k, v in take_weights(folder).items()}, folder / "pytorch_model.bin")
    (folder / "tokenizer.json").unlink()
    (folder / "generation_config.json").unlink()


@pytest.mark.parametrize("rearrange", [as_bfloat16_shards, as_an_old_fine_tune])
def test_other_layouts_transcribe(folder, rearrange):
    rearrange(folder)
    result = run(folder)
    assert audio.words(result.text) == audio.words(audio.SENTENCE)
    assert len(result.words) == len(audio.SENTENCE.split())


@pytest.mark.parametrize(
    ("shape", "capabilities", "languages"),
    [
        ({"num_mel_bins": 128, "vocab_size": 51_866, "decoder_layers": 1}, ["transcription"], 99),
        ({"vocab_size": 51_864, "decoder_layers": 2}, ["transcription"], 1),
        ({"decoder_layers": 2, "tie_word_embeddings": False}, ["transcription", "translation"], 99),
    ],
    ids=["like turbo", "English only", "untied"],
)
def test_other_shapes_run_with_random_weights(folder, shape, capabilities, languages):
    torch.manual_seed(0)
    small = {"d_model": 96, "encoder_layers": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
    small |= {"max_target_positions": 16}  # Random weights generate until these run out.
    WhisperForConditionalGeneration(WhisperConfig(**small | shape)).save_pretrained(folder)
    model = located(folder)
    card = model.family.describe(model.checkpoint)
    assert (list(card.capabilities), len(card.languages)) == (
        [*capabilities, "embedding"],
        languages,
    )
    assert run(folder).language in card.languages


@pytest.mark.parametrize("side", ["encoder", "decoder"])
def test_a_missing_or_misshapen_tensor_is_named(folder, side):
    name, weights = f"model.{side}.layers.1.fc2.bias", take_weights(folder)
    save_file(weights | {name: torch.zeros(7)}, folder / "model.safetensors")
    with pytest.raises(SetupError, match=rf"{name} .* has shape \[7\], .* implies \[384\]"):
        run(folder)
    del weights[name]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(SetupError, match=f"lacks the tensor {name}"):
        run(folder)


def test_a_pickle_may_hold_only_tensors(folder):
    torch.save(take_weights(folder) | {"extra": ThreadPoolExecutor}, folder / "pytorch_model.bin")
    with pytest.raises(SetupError, match=r"cannot read pytorch_model\.bin"):
        run(folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", None, "not a whole whisper checkpoint"),
        ("model.safetensors", "version https://git-lfs", "cannot read model.safetensors"),
        ("config.json", "{", "config.json in .* is not valid JSON"),
        ("config.json", '{"model_type": "bert"}', "model_type 'bert'.*supported: .*whisper"),
        ("tokenizer.json", "[]", "cannot read the tokenizer"),
    ],
)
def test_a_broken_folder_is_explained(folder, name, content, message):
    (folder / name).write_text(content) if content else (folder / name).unlink()
    with pytest.raises(SetupError, match=message):
        run(folder)


def test_the_digest_follows_the_weights_and_not_the_place(tiny, folder):
    assert located(folder).checkpoint.digest == tiny.checkpoint.digest
    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x01")
    assert located(folder).checkpoint.digest != tiny.checkpoint.digest


def test_a_derived_folder_is_built_once_and_never_seen_half_made(folder, tmp_path):
    checkpoint, builds = Checkpoint(folder, "model", tmp_path / "cache"), []

    def crash(draft):
        (draft / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        checkpoint.derived("thing", crash)
    with ThreadPoolExecutor(4) as pool:
        [result] = set(pool.map(lambda _: checkpoint.derived("thing", builds.append), range(4)))
    assert (len(builds), list(result.iterdir())) == (1, [])
