from collections import Counter

import pytest

from tests.fuzz.effort import HANG_S
from tests.support import reference
from tests.support.chat_models import random_chat_model, tool_user
from tests.support.fleets import compact_fleet
from tests.support.processes import wait_until

_OUTCOMES = Counter()


@pytest.fixture(scope="session")
def small_fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    sources = {
        "asr": "openai/whisper-tiny",
        "tool-user": tool_user(folder / "tool-user"),
        "random": random_chat_model(folder / "random"),
        "piper": "rhasspy/piper-voices",
        "speaker": "resemblyzer",
    }
    if reference.FOLDER.is_dir():
        sources["ultravox"] = reference.FOLDER / "ultravox" / "checkpoint"
    models = {name: {"source": str(source)} for name, source in sources.items()}
    for name in models.keys() & {"random", "ultravox"}:
        models[name]["context"] = 256  # Random weights write until it is full.
    with compact_fleet(folder, {"models": models}, ("encoder", "decoder", "vocoder")) as running:
        yield running


@pytest.fixture
def target(small_fleet):
    """A fleet which afterwards must come to rest, with no process having logged a failure."""
    seen = {process: len(process.output) for process in small_fleet.processes.values()}
    yield small_fleet
    wait_until(lambda: not small_fleet.tasks("waiting") + small_fleet.tasks("running"), HANG_S)
    for process, length in seen.items():
        assert process.popen.poll() is None, process.output
        assert "Traceback" not in process.output[length:], process.output[length:]


@pytest.fixture(scope="session")
def outcomes():
    """Counts of what was sent, and how it was answered."""
    return _OUTCOMES


def pytest_terminal_summary(terminalreporter):
    for subject in sorted({subject for subject, _ in _OUTCOMES}):
        counts = {str(k): count for (each, k), count in _OUTCOMES.items() if each == subject}
        listed = ", ".join(f"{name}: {count}" for name, count in sorted(counts.items()))
        terminalreporter.line(f"{subject:52} {listed}")
