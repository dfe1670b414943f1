"""Real models that are downloaded, loaded and unloaded on demand."""

import asyncio
import contextlib
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support import jobs
from tests.support.audio import speak, upload
from tests.support.hub import OPEN, Hub
from tests.support.processes import (
    VOXFLEET,
    Gateway,
    Process,
    isolated_environment,
    serve,
    wait_until,
)
from tests.support.realtime import call
from tests.support.voices import SOURCE

pytestmark = pytest.mark.survival

ON_DEMAND = {"load": "on-demand", "idle_s": 0.1, "device": "cpu", "threads": 1}
WHISPER = ON_DEMAND | {"family": "whisper", "source": OPEN}
BUS = {"worker_wait_s": 1, "lease_s": 1.5}


@pytest.fixture
def hub(tiny):
    with contextlib.closing(Hub(tiny.checkpoint.folder)) as server:
        yield server


def model(gateway, name):
    return gateway.http.get(f"/v1/models/{name}").raise_for_status().json()


def status(fleet):
    command = [*VOXFLEET, "status", "--url", fleet.url]
    environment = isolated_environment(fleet.folder, COLUMNS="200")
    return subprocess.check_output(command, env=environment, cwd=fleet.folder, text=True)


def test_serve_downloads_and_starts_a_model_at_its_first_request(tmp_path, hub):
    models = {"asr": WHISPER, "refused": WHISPER | {"source": "owner/absent"}}
    config = {"models": models, "aliases": {"dictation": "asr"}, "bus": BUS}
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
    with serve(tmp_path, config, **variables) as fleet:
        assert fleet.is_ready()
        idle_processes = len(fleet.process.descendants())
        assert (hub.requests, fleet.workers("encoder")) == ([], [])
        assert model(fleet, "asr").items() >= {"load": "on-demand", "state": "unloaded"}.items()
        assert model(fleet, "dictation")["alias_of"] == "asr"

        with pytest.raises(openai.InternalServerError, match=r"owner/absent .* the hub refused"):
            fleet.transcribe(upload(speak()), "refused")
        assert model(fleet, "refused")["state"] == "failed"
        shown = status(fleet)
        assert re.search(r"^asr +on-demand +unloaded *$", shown, re.MULTILINE)
        assert re.search(r"refused +on-demand +failed: .*owner/absent", shown)
        assert "dictation" not in shown

        text = fleet.transcribe(upload(speak()), "dictation").text
        assert len(text.split()) > 3
        wait_until(lambda: model(fleet, "asr")["state"] == "unloaded")
        wait_until(lambda: len(fleet.process.descendants()) == idle_processes)
        assert fleet.is_ready()

        job = jobs.accepted(jobs.submit(fleet, upload(speak()), model="asr"))
        assert jobs.result(fleet, job).json()["text"] == text


def test_a_download_shows_its_progress_and_does_not_delay_a_stop(tmp_path, hub):
    hub.stalled = "model.safetensors"
    variables = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
    config = {"models": {"asr": WHISPER}, "bus": BUS, "drain_s": 0.5}
    with ThreadPoolExecutor() as threads, serve(tmp_path, config, **variables) as fleet:
        request = threads.submit(fleet.transcribe, upload(speak()))
        wait_until(lambda: model(fleet, "asr").get("progress", 0) > 0.4)
        assert model(fleet, "asr")["state"] == "downloading"
        fleet.process.wait_for_output(r"downloading asr: \d+% of 15\d MB")
        assert re.search(r"asr +on-demand +downloading, \d\d%", status(fleet))
        with pytest.raises(TimeoutError):
            request.result(BUS["worker_wait_s"] + 0.5)
        fleet.process.popen.send_signal(signal.SIGINT)
        assert fleet.process.popen.wait(30) == 0


async def test_a_lone_worker_keeps_a_calls_model_loaded_in_its_own_process(tmp_path, redis_server):
    piper = ON_DEMAND | {"family": "piper", "source": SOURCE}
    config = {"models": {"piper": piper}, "bus": BUS, "redis_url": redis_server.url}
    (tmp_path / "fleet.yaml").write_text(json.dumps(config))
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [*VOXFLEET, *arguments, "--config", "fleet.yaml"]
            log, environment = tmp_path / f"{arguments[0]}.log", isolated_environment(tmp_path)
            return stack.enter_context(contextlib.closing(Process(command, log, environment)))

        def until(state):
            return asyncio.to_thread(wait_until, lambda: model(gateway, "piper")["state"] == state)

        worker = start("worker", "vocoder")
        gateway = Gateway(start("gateway").wait_for_output(r" at (http\S+)")[1])
        stack.enter_context(gateway.http)
        wait_until(gateway.is_ready)
        assert "en_US-ljspeech-medium" in gateway.http.get("/v1/audio/voices").text
        assert model(gateway, "piper")["state"] == "unloaded"
        async with call(gateway.url, model="piper"):
            await until("loaded")
            await asyncio.sleep(2 * BUS["lease_s"])
            assert "unloading" not in worker.output
        await until("unloaded")
        assert gateway.speak("Back again.").content
        assert [each["pid"] for each in gateway.workers("vocoder")] == [worker.popen.pid]
