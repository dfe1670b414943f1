"""Real processes die, and requests go on. Only processes of this test's own fleet are signalled."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.audio import SENTENCE, silence, speak, upload, words
from tests.support.processes import serve, wait_until

pytestmark = pytest.mark.survival

CONFIG = {
    "models": {"asr": {"source": "openai/whisper-tiny", "threads": 1}},
    "bus": {"cache_mb": 0},
}
PLACES = ["window", "garden", "mountain", "river", "kitchen", "station", "forest", "school"] * 2


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("survival"), CONFIG) as running:
        assert "Traceback" not in running.process.output
        yield running


def child(fleet, *names):
    [found] = [
        each
        for each in fleet.process.descendants()
        if any(name in " ".join(each.cmdline()) for name in names)
    ]
    return found


def survives(fleet, role, fault, places=PLACES):
    """Streams a recording, and applies `fault` while `role` holds one of its tasks."""
    sentences = [speak(f"We walked to the {place} in the morning.") for place in places]
    file = upload(*(part for sentence in sentences for part in (sentence, silence(4))))
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(lambda: list(fleet.transcribe(file, language="en", stream=True)))
        wait_until(lambda: fleet.tasks("running", role))
        fault()
        assert not request.done()
        *deltas, done = request.result()
    assert "".join(delta.delta for delta in deltas) == done.text
    assert [word for word in words(done.text) if word in places] == places


@pytest.mark.parametrize("role", ["decoder", "encoder"])
def test_the_only_worker_is_killed_while_busy(fleet, role):
    worker = child(fleet, f"worker {role}")

    def kill_at_work():
        worker.suspend()
        while not fleet.tasks("running", role):
            worker.resume()
            wait_until(lambda: fleet.tasks("running", role))
            worker.suspend()
        worker.kill()

    survives(fleet, role, kill_at_work)
    assert child(fleet, f"worker {role}").pid != worker.pid


def test_a_new_request_waits_for_a_restarting_worker(fleet):
    child(fleet, "worker decoder").terminate()
    wait_until(lambda: "exited with status 0" in fleet.process.output)
    assert words(fleet.transcribe(upload(speak())).text) == words(SENTENCE)


def test_a_frozen_worker_is_replaced(fleet):
    worker = child(fleet, "worker decoder")
    survives(fleet, "decoder", worker.suspend)
    assert not worker.is_running()


def test_redis_is_killed(fleet):
    survives(fleet, "decoder", child(fleet, "redis-server", "valkey-server").kill)


def test_the_gateway_is_replaced_on_the_same_port(fleet):
    gateway = child(fleet, "voxfleet gateway")
    gateway.kill()
    wait_until(lambda: not gateway.is_running())
    assert words(fleet.transcribe(upload(speak())).text) == words(SENTENCE)


def test_a_stopping_fleet_finishes_open_requests(fleet):
    """It ends the shared fleet, so it is the last test to use that."""
    children, logged = fleet.process.descendants(), len(fleet.process.output)
    # A fleet drains only for so long, however slow the machine.
    survives(fleet, "decoder", fleet.process.popen.terminate, PLACES[:8])
    assert fleet.process.popen.wait(60) == 0
    assert not any(map(is_alive, children))
    assert "Traceback" not in fleet.process.output[logged:]


def test_a_killed_supervisor_leaves_nothing_behind(tmp_path):
    config = {"models": {"piper": {"source": "rhasspy/piper-voices"}}, "replicas": {"vocoder": 2}}
    with serve(tmp_path, config) as fleet:
        frozen, _ = fleet.workers("vocoder")
        children = fleet.process.descendants()
        [worker] = [each for each in children if each.pid == frozen["pid"]]
        worker.suspend()
        fleet.process.popen.kill()
        wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
