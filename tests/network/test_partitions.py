"""Parts of a fleet are cut off from Redis in the middle of streams of text and of audio."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.network.fleet import MODELS, MultiHostFleet
from tests.network.hosts import Host
from tests.network.secure_redis import PASSWORD_MARKER
from tests.support.audio import silence, speak, upload, words
from tests.support.processes import wait_until
from tests.support.voices import steady_hub_cache
from voxfleet_shared.bus.connection import COMMAND_TIMEOUT_S
from voxfleet_shared.config import BusConfig, ModelConfig

pytestmark = pytest.mark.network

PLACES = ["window", "garden", "mountain", "river", "kitchen", "station", "forest", "school"]
SENTENCES = [f"We walked to the {place} in the morning." for place in PLACES]
OVER_A_LEASE_S = BusConfig().lease_s + 1


@pytest.fixture(scope="module")
def recording():
    return upload(*(part for sentence in SENTENCES * 2 for part in (speak(sentence), silence(4))))


@pytest.fixture(scope="module")
def multi_host_fleet(router, authority, recording, tmp_path_factory):
    """`recording` comes first, because nothing can be downloaded from inside."""
    models = [ModelConfig(**model) for model in MODELS.values()]
    variables = {"HF_HUB_CACHE": str(steady_hub_cache(tmp_path_factory.mktemp("hub"), models))}
    with contextlib.ExitStack() as stack:
        yield MultiHostFleet(stack, router, authority, tmp_path_factory.mktemp("spread"), variables)


@pytest.fixture
def fleet(multi_host_fleet):
    wait_until(multi_host_fleet.has_all_workers)
    yield multi_host_fleet
    wait_until(multi_host_fleet.has_all_workers)
    # What a worker stores for a task that was cancelled meanwhile takes 30 s to expire.
    wait_until(lambda: not multi_host_fleet.leftovers(), 60)
    for member in multi_host_fleet.members.values():
        assert PASSWORD_MARKER not in member.process.output
        assert "Traceback" not in member.process.output


@pytest.fixture(scope="module")
def expected_audio(multi_host_fleet):
    """What the fleet says when nothing is wrong."""
    wait_until(multi_host_fleet.has_all_workers)
    return multi_host_fleet.speak(" ".join(SENTENCES)).content


@contextlib.contextmanager
def transcribing(fleet, recording):
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(lambda: list(fleet.transcribe(recording, language="en", stream=True)))
        yield request
    *deltas, done = request.result()
    assert "".join(delta.delta for delta in deltas) == done.text
    assert [word for word in words(done.text) if word in PLACES] == PLACES * 2


@contextlib.contextmanager
def speaking(fleet, expected_audio):
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(fleet.speak, " ".join(SENTENCES))
        yield request
    assert_same_audio(request.result().content, expected_audio)


def assert_same_audio(actual, expected):
    """The number of threads moves a sample by a little."""
    actual, expected = (np.frombuffer(pcm, "<i2").astype(int) for pcm in (actual, expected))
    assert len(actual) == len(expected)
    assert np.abs(actual - expected).max() < 100


@contextlib.contextmanager
def cut_off_at_work(fleet, name, cut):
    """Cuts a worker off at a moment when it holds tasks, which the block gets."""
    worker = fleet.members[name]
    with contextlib.ExitStack() as stack:

        def catch():
            with worker.frozen():
                if held := fleet.holders(name):
                    stack.enter_context(cut(worker.host))
                return held

        yield wait_until(catch)


@contextlib.contextmanager
def noticed_by(member, lasting_s):
    """The block ends once the member has missed Redis, and no sooner than `lasting_s`."""
    end = time.monotonic() + lasting_s
    yield
    # It may have warned before the block began, and repeats that only after its keys have expired.
    wait_until(lambda: "waiting for Redis" in member.process.output.rpartition("reached Redis")[2])
    wait_until(lambda: time.monotonic() > end)


def test_another_worker_takes_over_from_one_that_is_cut_off(fleet, recording):
    with contextlib.ExitStack() as partition, contextlib.ExitStack() as head_start:
        head_start.enter_context(fleet.members["spare"].frozen())
        with transcribing(fleet, recording):
            partition.enter_context(cut_off_at_work(fleet, "decoder", Host.blackholed))
            head_start.close()


def test_a_worker_that_returns_just_after_a_takeover_does_not_answer_too(fleet, recording):
    spare = fleet.members["spare"]
    with contextlib.ExitStack() as head_start:
        head_start.enter_context(spare.frozen())
        with (
            transcribing(fleet, recording),
            cut_off_at_work(fleet, "decoder", Host.unplugged) as held,
        ):
            head_start.close()
            wait_until(lambda: not held.items() & fleet.holders("decoder").items())


@pytest.mark.parametrize("cut", [Host.blackholed, Host.unplugged, Host.inbound_dropped])
def test_the_only_vocoder_is_cut_off_and_comes_back(fleet, expected_audio, cut):
    with speaking(fleet, expected_audio) as request, cut_off_at_work(fleet, "vocoder", cut):
        with noticed_by(fleet.members["vocoder"], OVER_A_LEASE_S):
            wait_until(lambda: not fleet.is_ready())
        assert not request.done()


def test_the_only_encoder_is_cut_off_and_comes_back(fleet, recording):
    with (
        transcribing(fleet, recording) as request,
        cut_off_at_work(fleet, "encoder", Host.blackholed),
    ):
        with noticed_by(fleet.members["encoder"], OVER_A_LEASE_S):
            wait_until(lambda: not fleet.is_ready())
        assert not request.done()


def test_the_gateway_is_cut_off_for_longer_than_it_waits_for_an_answer(
    fleet, recording, expected_audio
):
    gateway = fleet.members["gateway"]
    with transcribing(fleet, recording) as text, speaking(fleet, expected_audio) as speech:
        wait_until(lambda: fleet.holders("vocoder") and fleet.holders("decoder"))
        with gateway.host.blackholed():
            with noticed_by(gateway, COMMAND_TIMEOUT_S + 2):
                wait_until(lambda: not fleet.is_ready())
                assert fleet.http.get("/healthz").is_success
            assert not text.done()
            assert not speech.done()


def test_clients_come_and_go_while_redis_is_cut_off_from_all(fleet, recording, expected_audio):
    def unplug_redis(_):
        wait_until(lambda: not fleet.holders("encoder"))
        return fleet.redis_host.unplugged()

    with contextlib.ExitStack() as outlasting, contextlib.ExitStack() as partition:
        with fleet.members["spare"].frozen():  # It could finish the recording before the cut.
            leaving = fleet.transcribe(recording, language="en", stream=True)
            partition.enter_context(cut_off_at_work(fleet, "decoder", unplug_redis))
        with noticed_by(fleet.members["gateway"], OVER_A_LEASE_S):
            coming = outlasting.enter_context(speaking(fleet, expected_audio))
        assert fleet.leftovers()
        leaving.close()
        assert not coming.done()
