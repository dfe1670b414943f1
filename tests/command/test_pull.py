import contextlib
import functools
import json

import pytest

from tests.support.audio import SENTENCE, words
from tests.support.hub import BROKEN, GATED, MISSING_COMMIT, OPEN, TOKEN, Hub

pytestmark = pytest.mark.commands


@pytest.fixture
def hub(tiny):
    with contextlib.closing(Hub(tiny.checkpoint.folder)) as server:
        yield server


@pytest.fixture
def fresh(voxfleet, hub, tmp_path):
    """The command on a machine with empty caches, whose hub is `hub`."""
    caches = {"HF_HOME": str(tmp_path / "hub"), "VOXFLEET_CACHE_DIR": str(tmp_path / "cache")}
    return functools.partial(voxfleet, HF_ENDPOINT=hub.url, HF_TOKEN="", **caches)


def config_with(tmp_path, *sources):
    (tmp_path / "fleet.yaml").write_text(json.dumps({"models": {"asr": {"source": sources}}}))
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


def test_a_refused_source_gives_way_to_the_next_even_offline(fresh, hub, tmp_path):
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


def test_a_mirror_that_names_a_commit_it_lacks_serves_its_branch(fresh, hub):
    hub.named_commit = MISSING_COMMIT
    hub.withheld = "tokenizer.json"
    assert fresh("pull", OPEN).returncode == 1

    hub.withheld = None
    assert fresh("pull", OPEN).returncode == 0
    assert not any("flax" in path for path in hub.requests)

    hub.requests.clear()
    assert words(fresh("transcribe", "speech.wav", "-m", OPEN).stdout) == words(SENTENCE)
    assert hub.requests == []
