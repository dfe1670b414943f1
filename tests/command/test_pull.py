import contextlib
import functools
import json
import os
import signal

import pytest

from tests.support.audio import SENTENCE, words
from tests.support.bundles import sources_in
from tests.support.hub import (
    BROKEN,
    COMMIT,
    GATED,
    MISSING_COMMIT,
    OLD_COMMIT,
    OLD_TAG,
    OPEN,
    TOKEN,
    Hub,
    zeroed,
)
from tests.support.processes import VOXFLEET, Process, isolated_environment

pytestmark = pytest.mark.commands

UNSERVED_COMMIT = "e" * 40
"""The hub lists it, but serves the files of `COMMIT` for it."""


@pytest.fixture
def hub(tiny):
    with contextlib.closing(Hub(tiny.checkpoint.folder)) as server:
        yield server


@pytest.fixture
def variables(hub, tmp_path):
    """The cache of conversions stays the shared one, as they are most of a pull's time."""
    caches = {"HF_HOME": str(tmp_path / "hub")}
    return caches | {"HF_ENDPOINT": hub.url, "HF_TOKEN": ""}


@pytest.fixture
def fresh(voxfleet, variables):
    """The command on a machine that has downloaded nothing, whose hub is `hub`."""
    return functools.partial(voxfleet, **variables)


def config_with(tmp_path, *sources):
    models = {"asr": {"source": sources, "threads": 1}}
    (tmp_path / "fleet.yaml").write_text(json.dumps({"models": models}))
    return "--config", "fleet.yaml"


def test_a_gated_model_needs_the_token_and_then_no_network(fresh, hub):
    refused = fresh("pull", GATED)
    assert refused.returncode == 1
    assert refused.stderr.count("\n") == 1
    assert "HF_TOKEN" in refused.stderr

    pulled = fresh("pull", GATED, HF_TOKEN=TOKEN)
    assert pulled.returncode == 0
    assert "100%" in pulled.stderr
    assert not any("flax" in path for path in hub.requests)

    hub.requests.clear()
    assert words(fresh("transcribe", "speech.wav", "-m", GATED).stdout) == words(SENTENCE)
    assert hub.requests == []


def test_a_refused_source_falls_back_to_the_next_even_offline(fresh, hub, tmp_path):
    config = config_with(tmp_path, GATED, OPEN)
    pulled = fresh("pull", *config)
    assert f"using {OPEN}, because {GATED}" in pulled.stderr
    hub.close()
    assert f"asr: {OPEN} is ready" in fresh("pull", *config).stdout


def test_an_outage_is_not_a_refusal(fresh, hub, tmp_path):
    result = fresh("pull", *config_with(tmp_path, BROKEN, OPEN))
    assert result.returncode == 1
    assert f"error: cannot download {BROKEN}" in result.stderr
    assert not any(OPEN in path for path in hub.requests)


def test_a_mirror_that_names_a_commit_it_lacks_serves_its_branch(fresh, hub, tmp_path):
    hub.named_commit = MISSING_COMMIT
    hub.withheld = "tokenizer.json"
    assert fresh("pull", OPEN).returncode == 1

    hub.withheld = None
    assert fresh("pull", OPEN).returncode == 0
    assert not any("flax" in path for path in hub.requests)

    hub.requests.clear()
    transcribed = fresh("transcribe", "speech.wav", *config_with(tmp_path, OPEN))
    assert words(transcribed.stdout) == words(SENTENCE)
    assert hub.requests == []


@pytest.mark.parametrize("named", [MISSING_COMMIT, UNSERVED_COMMIT])
def test_a_bundle_records_the_source_in_use_and_the_commit_that_was_served(
    fresh, hub, tmp_path, named
):
    hub.named_commit = named
    pulled = fresh("pull", *config_with(tmp_path, GATED, OPEN), "--to", "bundle")
    assert f"asr: {OPEN}, at commit {COMMIT}" in pulled.stdout
    entries = sources_in(tmp_path / "bundle")
    assert {source: entry["commit"] for source, entry in entries.items()} == {OPEN: COMMIT}


def test_a_source_is_pinned_to_a_tag_or_a_commit(fresh, hub, tmp_path):
    commits = {OPEN: COMMIT, f"{OPEN}@{OLD_TAG}": OLD_COMMIT, f"{OPEN}@{OLD_COMMIT}": OLD_COMMIT}
    models = {f"asr{number}": {"source": source} for number, source in enumerate(commits)}
    (tmp_path / "fleet.yaml").write_text(json.dumps({"models": models}))
    assert fresh("pull", "--config", "fleet.yaml", "--to", "bundle").returncode == 0
    entries = sources_in(tmp_path / "bundle")
    assert {source: entry["commit"] for source, entry in entries.items()} == commits
    sizes = [entry["files"]["generation_config.json"]["size"] for entry in entries.values()]
    assert sizes[0] > sizes[1] == sizes[2] == len("{}")

    hub.requests.clear()
    assert f"open: {OPEN}@{OLD_TAG} is ready" in fresh("pull", f"{OPEN}@{OLD_TAG}").stdout
    assert hub.requests == []


@pytest.mark.parametrize(
    ("revision", "message"),
    [
        (MISSING_COMMIT, "the hub refused it (HTTP 404)"),
        (UNSERVED_COMMIT, f"from {COMMIT}, not {UNSERVED_COMMIT}"),
        ("", "should end in a commit, a tag or a branch"),
    ],
)
def test_no_other_revision_passes_for_a_pinned_one(fresh, revision, message):
    result = fresh("pull", f"{OPEN}@{revision}")
    assert result.returncode == 1
    assert message in result.stderr


def test_a_damaged_download_is_repaired_before_it_is_bundled(fresh, hub, tmp_path):
    assert fresh("pull", OPEN).returncode == 0
    os.truncate(next((tmp_path / "hub").rglob("model.safetensors")), 1000)
    pulled = fresh("pull", OPEN, "--to", "bundle")
    assert f"model.safetensors of {OPEN} is damaged" in pulled.stderr
    [bundled] = (tmp_path / "bundle" / "models").rglob("model.safetensors")
    assert bundled.read_bytes() == hub.files["model.safetensors"]


@pytest.fixture
def start(variables, tmp_path, redis_server):
    """Like `fresh`, but it leaves the command running, with `OPEN` as its one model."""
    config = {"models": {"asr": {"source": OPEN}}, "redis_url": redis_server.url}
    (tmp_path / "fleet.yaml").write_text(json.dumps(config))
    environment = isolated_environment(tmp_path, **variables)
    with contextlib.ExitStack() as stack:

        def run(*arguments):
            command = [*VOXFLEET, *arguments, "--config", "fleet.yaml"]
            process = Process(command, tmp_path / "command.log", environment)
            return stack.enter_context(contextlib.closing(process))

        yield run


def test_without_the_hub_nothing_starts_from_damaged_weights(fresh, start, hub, tmp_path):
    assert fresh("pull", OPEN).returncode == 0
    hub.close()
    weights = next((tmp_path / "hub").rglob("model.safetensors"))
    weights.write_bytes(zeroed(weights.read_bytes()))
    for command in (["pull"], ["serve"], ["worker", "encoder"]):
        process = start(*command)
        assert process.popen.wait(120) == 1
        assert f"error: {weights} is damaged, and cannot be downloaded again" in process.output


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("pull", 130),
        ("serve", 130),
        ("transcribe speech.wav", 130),
        ("speak Hello -m asr -o said.wav", 130),
        ("check asr", 130),
        ("worker encoder", 0),
    ],
)
def test_one_interrupt_ends_a_download(voxfleet, start, hub, tmp_path, command, status):
    hub.stalled = "model.safetensors"
    process = start(*command.split())
    assert hub.stalling.wait(120), process.output
    process.popen.send_signal(signal.SIGINT)
    assert process.popen.wait(30) == status
    assert "Traceback" not in process.output
    if status:
        assert not list((tmp_path / "hub").rglob("*.incomplete"))
