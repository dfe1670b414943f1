"""The towers, against what upstream's code makes of the same tiny checkpoints."""

import numpy as np
import pytest

from tests.support import reference
from tests.towers.models import (
    DOTS,
    FUN,
    MOSS,
    ULTRAVOX,
    clips_of,
    each_model,
    embeddings,
    every_case,
)
from voxfleet_services.family import AudioClip
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE


def assert_matches(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, equal_nan=False, strict=True)


def silence(samples):
    return AudioClip(np.zeros(samples, np.float32))


def watch(module):
    """The first input and the output of each call to a module."""
    calls = []
    module.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output)))
    return calls


@pytest.mark.parametrize(("model", "case"), every_case())
def test_float32_matches(model, case, tmp_path):
    checkpoint = model.checkpoint()
    if "config_override" in case:
        checkpoint = model.copy(tmp_path, case["config_override"])
    clips = clips_of(model.family, case)
    found = embeddings(model.load(checkpoint), clips.values())
    for name, rows in zip(clips, found, strict=True):
        assert_matches(rows, model.expected(name))


@each_model
def test_bfloat16_stays_close_and_is_sent_as_float32(model):
    clips = dict([*model.clips().items()][::5])
    tolerance = reference.cases(model.family)["tolerance"]
    found = embeddings(model.load(dtype="bfloat16"), clips.values())
    for name, rows in zip(clips, found, strict=True):
        expected = model.expected(name)
        assert rows.dtype == np.float32
        if "bfloat16_relative_l2" in tolerance:
            error = np.linalg.norm(rows - expected) / np.linalg.norm(expected)
            assert error < tolerance["bfloat16_relative_l2"], name
        else:
            lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(expected, axis=1)
            cosines = np.vecdot(rows, expected) / lengths
            assert cosines.min() > tolerance["bfloat16_min_row_cosine"], name


@each_model
def test_a_clip_does_not_depend_on_the_rest_of_its_batch(model):
    clips, tower = model.clips(), model.load()
    passes = watch(tower._encoder.layers[0])
    for name, rows in zip(clips, embeddings(tower, clips.values()), strict=True):
        assert_matches(rows, model.expected(name))
    assert len(passes) < len(clips)


@pytest.mark.parametrize("model", [FUN, DOTS], ids=str)
def test_the_recorded_batches_match(model):
    clips, tower = model.clips(), model.load()
    for batch in reference.cases(model.family)["batches"]:
        found = embeddings(tower, [clips[name] for name in batch["cases"]])
        assert [len(rows) for rows in found] == batch["audio_tokens"]
        for name, rows in zip(batch["cases"], found, strict=True):
            assert_matches(rows, model.expected(name))


@each_model
def test_clips_of_similar_length_share_one_pass(model):
    tower = model.load()
    passes = watch(tower._encoder.layers[0])
    tower.encode([silence(9_000), silence(20_000)])
    assert [len(batch) for batch, _ in passes] == [2]


@each_model
def test_a_longer_clip_takes_more_passes_not_larger_ones(model):
    tower = model.load()
    passes = watch(tower._encoder.layers[0])
    tower.encode([silence(60 * SAMPLE_RATE)])
    [rows] = embeddings(tower, [silence(120 * SAMPLE_RATE)])
    assert [batch.shape for batch, _ in passes] == [passes[0][0].shape] * 3
    config = model.config_class.read(model.checkpoint())
    assert rows.shape == (pytest.approx(120 * config.tokens_per_second, abs=2), config.width)


@pytest.mark.parametrize(("model", "name"), [(MOSS, "greeting"), (ULTRAVOX, "france")], ids=str)
def test_the_log_mel_matches(model, name):
    tower, expected = model.load(), model.expected(f"{name}.log_mel")
    mels = watch(tower._log_mel)
    tower.encode([model.clips()[name]])
    assert_matches(mels[0][1][:, : expected.shape[1]].numpy(), expected)


@pytest.mark.parametrize(
    ("model", "last_stage", "last_module"),
    [(FUN, "stage.proj", "proj"), (DOTS, "stage.encoder", "layer_norm")],
    ids=str,
)
def test_each_stage_matches(model, last_stage, last_module):
    tower = model.load()
    mels, layers = watch(tower._log_mel), watch(tower._encoder.layers[0])
    lasts = watch(tower._encoder.get_submodule(last_module))
    tower.encode([model.clips()[reference.cases(model.family)["stages"]["case"]]])
    found = {
        "stage.mel": mels[0][1],
        "stage.stem": layers[0][0],
        "stage.layer0": layers[0][1],
        last_stage: lasts[0][1],
    }
    for name, tensor in found.items():
        assert_matches(tensor.squeeze(0).numpy(), model.expected(name))


@each_model
def test_empty_audio_is_refused(model):
    with pytest.raises(InvalidRequestError, match="empty") as refusal:
        model.load().encode([silence(100), silence(0)])
    assert refusal.value.code == "invalid_audio"


def test_fun_audio_chat_takes_up_to_its_limit_and_refuses_more(tmp_path):
    checkpoint = FUN.copy(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"chunk_length": 3}')
    tower = FUN.load(checkpoint)
    assert len(embeddings(tower, [silence(3 * SAMPLE_RATE)])[0]) == 15
    with pytest.raises(InvalidRequestError, match="at most 3 s") as refusal:
        tower.encode([silence(3 * SAMPLE_RATE + 1)])
    assert refusal.value.code == "invalid_audio"


def test_dots_in_bfloat16_stays_close_on_clips_of_a_few_frames():
    samples = max((clip.samples for clip in DOTS.clips().values()), key=len)
    clips = [AudioClip(samples[: frames * 160]) for frames in range(2, 20)]
    floor = reference.cases("dots")["tolerance"]["bfloat16_min_row_cosine"]
    exact, rounded = (embeddings(DOTS.load(dtype=each), clips) for each in ("float32", "bfloat16"))
    for expected, rows in zip(exact, rounded, strict=True):
        lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(expected, axis=1)
        assert (np.vecdot(rows, expected) / lengths).min() > floor
