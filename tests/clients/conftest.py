"""The clients' pins disagree with the fleet's, so the fleet runs from its own environment."""

import importlib.util
import logging
import os
import subprocess
import sys
import types

import loguru
import pytest

from tests.clients.support import ROOT, Fleet


def pytest_configure():
    # No client may find an account or a collector of the developer's.
    for name in [name for name in os.environ if name.startswith(("LIVEKIT_", "OPENAI_", "OTEL_"))]:
        del os.environ[name]
    sys.addaudithook(refuse_other_hosts)
    if not importlib.util.find_spec("pipecat_resampler"):
        sys.modules["pipecat_resampler"] = absent_resampler()


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect":
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        logging.getLogger(__name__).error("a client tried to reach %s", host)
        raise PermissionError(f"only the fleet may be reached, not {host}")


def absent_resampler():
    """Pipecat imports this package, which requirements.txt leaves out. At 24 kHz it is not used."""

    class Absent:
        def __init__(self, *rates):
            raise AssertionError(f"Pipecat wanted to resample: {rates}")

    module = types.ModuleType("pipecat_resampler")
    module.Resampler = module.StreamResampler = Absent
    return module


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    python = ROOT / os.environ.get("FLEET_PYTHON", ".venv/bin/python")
    command = [python, "-m", "tests.clients.fleet", folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
        url = process.stdout.readline().strip()
        assert url, "the fleet did not start"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("no_proxy", "*")
            yield Fleet(url, folder)
    for log in folder.glob("*.log"):
        assert "Traceback" not in log.read_text(), log.read_text()


class ErrorLog(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.errors = []

    def emit(self, record):
        self.errors.append(self.format(record))


@pytest.fixture(autouse=True)
def errors():
    """All that the clients log as errors, and all that a test adds. Any fails the test."""
    log = ErrorLog()
    logging.root.addHandler(log)
    sink = loguru.logger.add(log, level="ERROR")
    yield log.errors
    loguru.logger.remove(sink)
    logging.root.removeHandler(log)
    assert not log.errors
