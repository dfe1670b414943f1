import contextlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.gpu import command, measuring, sizes
from benchmarks.gpu.measuring import LoadedStage, Setup
from benchmarks.gpu.stages import STAGES
from benchmarks.gpu.weights import RandomCheckpoint
from tests.support import reference
from tests.support.needs import references
from voxfleet_services.families.cosyvoice2.config import FlowConfig, HiftConfig
from voxfleet_services.runtime import Runtime

QUICKLY = ["--tiny", "--rounds", "1", "--requests", "2"]
ULTRAVOX = "fixie-ai/ultravox-v0_6-llama-3_1-8b"


@pytest.fixture(autouse=True)
def no_collection(monkeypatch):
    """The benchmark's collection only frees GPU memory, and is slow in a process full of tests."""
    monkeypatch.setattr(measuring, "gc", SimpleNamespace(collect=lambda: None))


def published(family):
    references(family)
    real = reference.full_size(family)
    return real["models"][ULTRAVOX] if family == "ultravox" else real


def leaves(config, path=()):
    for key, value in config.items():
        inner = isinstance(value, dict)
        yield from leaves(value, (*path, key)) if inner else [((*path, key), value)]


def table(capsys):
    lines = capsys.readouterr().out.splitlines()[4:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


@pytest.mark.parametrize("family", ["moss", "ultravox", "funaudiochat", "dots"])
def test_a_tower_has_the_published_settings_and_tensors(family, tmp_path, monkeypatch):
    real, stage, asked = published(family), STAGES[f"{family} tower"], {}
    text = {"text_config": real["text_model_config"]} if family == "ultravox" else {}
    settings = dict(leaves(real["config"] | text))
    assert dict(leaves(stage.config)) == {key: settings[key] for key, _ in leaves(stage.config)}

    def tensors(_checkpoint, shapes):
        asked.update({name: list(shape) for name, shape in shapes.items()})
        return {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}

    monkeypatch.setattr(RandomCheckpoint, "tensors", tensors)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    [loader] = stage.load.args
    loader.load_tower(RandomCheckpoint.of(stage.config, tmp_path), Runtime("meta"))
    assert len(asked) > 300
    assert asked.items() <= real["tensors"].items()


def test_whisper_has_the_encoder_that_ultravox_takes_from_it():
    encoder = published("ultravox")["config"]["audio_config"]
    assert encoder["_name_or_path"] == "openai/whisper-large-v3-turbo"
    assert len(encoder.items() & sizes.WHISPER_TURBO.items()) == 6


def test_cosyvoice2_has_the_published_settings():
    real = published("cosyvoice2")["hyperparameters"]
    decoder = real["flow"]["decoder"]
    decoder["cfm_params"] = {"content": decoder["cfm_params"]}  # As the YAML nests it.
    assert FlowConfig(**sizes.FLOW) == FlowConfig(**real["flow"])
    assert HiftConfig(**sizes.HIFT) == HiftConfig(**real["hift"])


@pytest.mark.bare
def test_every_stage_runs_and_agrees(graphs, capsys):
    assert command.main(["--device", graphs.device, *QUICKLY]) == 0
    rows = table(capsys)
    assert [row[0].partition(" (")[0] for row in rows] == list(STAGES)
    for row, stage in zip(rows, STAGES.values(), strict=True):
        lacking = stage.missing_requirement(graphs.device)
        assert row[1] == (f"SKIPPED: needs {lacking}" if lacking else "2")


def broken(_setup):
    raise RuntimeError("CUDA error: an illegal memory access was encountered\nAdvice follows.")


def giving(fast_output):
    def load(setup: Setup):
        output = np.array([1.0 if setup.eager else fast_output])
        loaded = LoadedStage("float32", lambda *_: None, lambda batch: [output] * len(batch))
        return contextlib.nullcontext(loaded)

    return load


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (broken, "FAILED: RuntimeError: CUDA error"),
        (giving(1.01), "OVER"),
        (giving(np.nan), "OVER"),
    ],
)
def test_a_bad_stage_fails_the_run_but_not_the_next_stage(load, message, monkeypatch, capsys):
    stage = STAGES["moss tower"]
    stages = {"bad": replace(stage, load=load), "good": replace(stage, load=giving(1))}
    monkeypatch.setattr(command, "STAGES", stages)
    assert command.main(["--device", "cpu", "--tiny", "--requests", "16"]) == 1
    bad, good = table(capsys)
    assert message in " ".join(bad)
    assert (good[0], good[5][:2], good[6]) == ("good (float32)", "3:", "0.0e+00")


@pytest.mark.parametrize(
    ("needs", "name"), [({"needs": "no_such"}, "no_such"), ({"needs_gpu": True}, "a GPU")]
)
def test_a_stage_that_lacks_something_is_skipped_by_name(needs, name, monkeypatch, capsys):
    good = replace(STAGES["moss tower"], load=giving(1))
    stages = {"lacking": replace(good, load=broken, **needs), "good": good}
    monkeypatch.setattr(command, "STAGES", stages)
    assert command.main(["--device", "cpu", *QUICKLY]) == 0
    assert table(capsys)[0][:2] == ["lacking", f"SKIPPED: needs {name}"]
    assert command.main(["--device", "cpu", "--only", "lacking", *QUICKLY]) == 1


def test_a_slow_path_has_fewer_rounds_and_is_compared_on_those(monkeypatch):
    served = []

    def load(setup):
        def serve(batch):
            served.append(2 if setup.eager else 0.25)  # Seconds.
            return batch

        return contextlib.nullcontext(
            LoadedStage("float32", lambda random, _: random.random(3), serve)
        )

    monkeypatch.setattr(measuring, "time", SimpleNamespace(perf_counter=lambda: sum(served)))
    stage = replace(STAGES["moss tower"], load=load)
    [found] = measuring.measure(stage, measuring.Options("cpu", True, (1,), 7)).comparisons
    assert served == [0.25] * 8 + [2] * 3
    assert (found.eager_s, found.fast_s, found.error) == (2, 0.25, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--device cpu", "--device cpu --tiny"),
        ("--device cuda:99", "cannot run on cuda:99"),
        ("--device cpu --tiny --only piper", "there are whisper tower, "),
        ("--rounds 0", "at least 1"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, capsys):
    with pytest.raises(SystemExit):
        command.main(arguments.split())
    assert message in capsys.readouterr().err
