"""When a model is exported, and what is left when an export ends early."""

import logging
import signal
import subprocess
import sys

import psutil
import pytest

from tests.deploy.tools import ROOT
from tests.support.exports import export
from tests.support.parakeet import random_parakeet
from tests.support.processes import wait_until
from voxfleet_services.provisioning.sources import locate
from voxfleet_shared.config import ModelConfig
from voxfleet_shared.errors import SetupError


def folders(cache):
    return [path for path in cache.glob("derived/*") if path.is_dir()]


@pytest.mark.parametrize("settings", [{"device": "cuda"}, {"dtype": "float32"}])
def test_a_model_that_will_not_run_in_int8_is_not_exported(tmp_path, settings):
    random_parakeet(tmp_path)
    locate(ModelConfig(source=[str(tmp_path)], **settings), tmp_path).prepare()
    assert not folders(tmp_path)


@pytest.mark.commands
def test_a_failure_is_one_line_and_the_next_try_starts_afresh(tmp_path, caplog):
    for behaviour, reason in [
        ("refused", "it lacks a tensor"),
        ("broken", "ValueError: no such operator"),
        ("killed", "its process was ended by SIGKILL, perhaps for lack of memory"),
    ]:
        with pytest.raises(SetupError, match=f"^cannot convert {behaviour}: {reason}$"):
            export(tmp_path, behaviour)
        assert not folders(tmp_path)
    with caplog.at_level(logging.INFO):
        assert [export(tmp_path, "sound")] == [export(tmp_path, "sound")] == folders(tmp_path)
    assert caplog.text.count("converting sound") == 1


@pytest.mark.commands
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_export_ends_with_its_caller(tmp_path, number):
    command = [sys.executable, "-m", "tests.support.exports", tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.DEVNULL) as caller:
        try:
            wait_until(lambda: list(tmp_path.glob("derived/*/half.onnx")))
            [child] = psutil.Process(caller.pid).children()
        finally:
            caller.send_signal(number)
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, 30)
    assert not folders(tmp_path)
