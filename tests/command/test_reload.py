"""`voxfleet reload`, on a real fleet that is in use. Its tests build on each other's models."""

import asyncio
import contextlib
import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.audio import SENTENCE, speak, upload, words
from tests.support.commands import one_line
from tests.support.processes import (
    VOXFLEET,
    Gateway,
    Process,
    isolated_environment,
    serve,
    wait_until,
)
from tests.support.realtime import call, on_the_wire
from tests.support.stub_gateway import vocoder_status
from voxfleet.control import find_servers
from voxfleet_shared.bus.registry import announce

pytestmark = pytest.mark.commands

KEY = "sesame-default"
TINY = {"source": "openai/whisper-tiny", "threads": 1}
PIPER = {"source": "rhasspy/piper-voices", "threads": 1}
CONFIG = {"models": {"asr": TINY, "voice": PIPER}, "keys": {"default": KEY, "app": "sesame-app"}}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reload")
    with serve(folder, CONFIG, VOXFLEET_ALIASES__KEPT="asr") as running:
        running.sdk.api_key = KEY
        running.http.headers["authorization"] = f"Bearer {KEY}"
        running.config = CONFIG
        yield running


def run_reload(folder, *arguments):
    command, environment = [*VOXFLEET, "reload", *arguments], isolated_environment(folder)
    return subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, timeout=500
    )


def reload(fleet, **changes):
    (fleet.folder / "fleet.yaml").write_text(json.dumps(fleet.config | changes))
    result = run_reload(fleet.folder)
    fleet.config = fleet.config | (changes if result.returncode == 0 else {})
    return result


def applied(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def refusal(result):
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr.splitlines()[-1]


def processes(fleet, word):
    """The children with that word on their command line: a model's name, or `gateway`."""
    found = set()
    for child in fleet.process.descendants():
        with contextlib.suppress(psutil.Error):
            found |= {child} if word in child.cmdline() else set()
    return found


def status_for(fleet, key):
    return fleet.http.get("/v1/models", headers={"authorization": f"Bearer {key}"}).status_code


@contextlib.contextmanager
def continuous_load(fleet):
    """Fails unless every transcription during the block is right, and the fleet stays ready."""
    stop, clip = threading.Event(), upload(speak())

    def transcribe():
        count = 0
        while not stop.is_set():
            assert words(fleet.transcribe(clip, "asr").text) == words(SENTENCE)
            assert fleet.is_ready()
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(transcribe) for _ in range(2)]
        try:
            yield
        finally:
            stop.set()
        assert all(client.result() for client in clients)


async def take_turn(caller):
    await caller.append(on_the_wire(speak()))
    await caller.send("input_audio_buffer.commit")
    return await caller.next("conversation.item.input_audio_transcription.completed")


async def test_a_model_gets_other_weights_under_load_and_during_a_call(fleet):
    old, others = processes(fleet, "asr"), processes(fleet, "voice") | processes(fleet, "gateway")
    models = {"asr": TINY | {"source": "openai/whisper-base"}, "voice": PIPER}
    async with call(fleet.url, KEY, extra_query={"intent": "transcription"}) as caller:
        await caller.update("transcription", audio={"input": {"turn_detection": None}})
        with continuous_load(fleet):
            changes = {"models": models, "aliases": {"dictation": "asr"}, "log_level": "debug"}
            reloading = asyncio.create_task(asyncio.to_thread(reload, fleet, **changes))
            async with asyncio.timeout(300):  # The open call does not keep the old workers.
                while not reloading.done() or old & processes(fleet, "asr"):
                    assert words((await take_turn(caller))["transcript"]) == words(SENTENCE)
                    assert not reloading.done() or applied(reloading.result())
        assert words((await take_turn(caller))["transcript"]) == words(SENTENCE)
    assert applied(reloading.result()) == [
        "models.asr: changed (source)",
        "aliases.dictation: added",
        "Not applied until a restart: log_level",
        "Old workers stop when their work is done: asr",
    ]
    assert fleet.http.get("/v1/models/asr").json()["source"] == "openai/whisper-base"
    for alias in ("dictation", "kept"):  # The second is from a variable that only `serve` has.
        assert fleet.http.get(f"/v1/models/{alias}").json()["alias_of"] == "asr"
    assert processes(fleet, "voice") | processes(fleet, "gateway") == others
    fleet.config = fleet.config | {"log_level": "info"}


def test_a_bad_file_changes_nothing(fleet, tmp_path):
    before = processes(fleet, "--slot")
    models, keys = fleet.config["models"], {"default": KEY, "added": "sesame-added"}
    for changes, cause in [
        ({"modles": {}}, "modles"),
        ({"keys": {}}, "would let everyone in"),
        ({"models": models | {"asr": {"source": str(tmp_path / "absent")}}}, "does not exist"),
        ({"models": models | {"asr": TINY | {"dtype": "float16", "load": "on-demand"}}}, "float16"),
    ]:
        error = refusal(reload(fleet, **{"keys": keys} | changes))
        assert error.startswith("error: nothing was changed: ")
        assert cause in error
    assert (status_for(fleet, "sesame-app"), status_for(fleet, "sesame-added")) == (200, 401)
    assert processes(fleet, "--slot") == before
    assert words(fleet.transcribe(upload(speak()), "asr").text) == words(SENTENCE)
    assert applied(reload(fleet)) == ["Nothing to apply."]


def test_a_removed_model_finishes_its_work(fleet):
    [vocoder] = processes(fleet, "voice")
    with ThreadPoolExecutor() as pool:
        vocoder.suspend()
        accepted = pool.submit(fleet.speak, f"{SENTENCE} " * 6, model="voice")
        wait_until(lambda: fleet.tasks("waiting", "vocoder"))
        result = reload(fleet, models={"asr": fleet.config["models"]["asr"]})
        with contextlib.suppress(psutil.NoSuchProcess):  # A slow machine has restarted it by now.
            vocoder.resume()
        assert "models.voice: removed" in applied(result)
        assert fleet.http.get("/v1/models/voice").status_code == 404
        assert len(accepted.result().content) > 6 * 2 * 48_000
    wait_until(lambda: not processes(fleet, "voice"))
    assert fleet.is_ready()


def test_an_on_demand_model_starts_unloaded_and_stays_loaded_through_a_change(fleet):
    models = fleet.config["models"] | {"lazy": PIPER | {"load": "on-demand"}}
    assert applied(reload(fleet, models=models)) == ["models.lazy: added"]
    assert fleet.http.get("/v1/models/lazy").json()["state"] == "unloaded"
    assert not processes(fleet, "lazy")
    assert fleet.speak("Hello.", model="lazy").content
    old = processes(fleet, "lazy")

    applied(reload(fleet, models=models | {"lazy": models["lazy"] | {"batch_size": 1}}))
    assert processes(fleet, "lazy") - old
    wait_until(lambda: not old & processes(fleet, "lazy"))
    assert fleet.speak("Hello.", model="lazy").content


def test_a_restarted_gateway_has_the_current_keys_and_models(fleet):
    result = reload(fleet, keys={"default": KEY, "added": "sesame-added"})
    assert applied(result) == ["keys.app: removed", "keys.added: added"]
    assert (status_for(fleet, "sesame-app"), status_for(fleet, "sesame-added")) == (401, 200)
    [gateway] = processes(fleet, "gateway")
    gateway.kill()
    wait_until(lambda: processes(fleet, "gateway") - {gateway})
    assert (status_for(fleet, "sesame-app"), status_for(fleet, "sesame-added")) == (401, 200)
    assert words(fleet.transcribe(upload(speak()), "asr").text) == words(SENTENCE)


async def test_a_lone_gateway_beside_the_fleet_is_chosen_and_reloaded(fleet, redis_server, bus):
    def reload_lone(**changes):
        (fleet.folder / "lone.yaml").write_text(json.dumps(config | changes))
        return run_reload(fleet.folder, "--config", "lone.yaml")

    config = {"models": {"a": PIPER}, "redis_url": redis_server.url, "bus": {"lease_s": 600}}
    (fleet.folder / "lone.yaml").write_text(json.dumps(config))
    command, environment = (
        [*VOXFLEET, "gateway", "-c", "lone.yaml"],
        isolated_environment(fleet.folder),
    )
    with contextlib.closing(Process(command, fleet.folder / "lone.log", environment)) as process:
        lone = Gateway(process.wait_for_output(r"listening at (\S+)")[1])
        with lone.http:
            error = refusal(run_reload(fleet.folder))
            assert "several" in error
            assert fleet.url in error
            assert lone.url in error
            [socket] = [path for path, it in find_servers() if it.pid == process.popen.pid]
            assert socket.parent.stat().st_mode & 0o777 == 0o700

            changes = {"api_key": "sesame-lone", "models": {"a": PIPER, "b": PIPER}}
            assert "'b' (generation 0) has no ready workers" in refusal(reload_lone(**changes))
            assert status_for(lone, "wrong") == 200
            await announce(bus, vocoder_status("b"), lease_s=600)
            assert applied(reload_lone(**changes)) == ["models.b: added", "api_key: changed"]
            assert (status_for(lone, "wrong"), status_for(lone, "sesame-lone")) == (401, 200)
        process.popen.kill()
        process.popen.wait()
    assert "no fleet of this user" in one_line(reload_lone())
    shutil.rmtree(socket.parent)
