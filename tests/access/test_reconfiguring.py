"""What a reload does inside a gateway. `tests/command/test_reload.py` runs the command itself."""

import asyncio
import gc
import json
from weakref import WeakValueDictionary

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support.realtime import call
from tests.support.stub_gateway import FAST, vocoder_status
from tests.support.stubs import running_worker, until
from voxfleet_gateway import catalog
from voxfleet_gateway.jobs.runner import JobRunner
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import Settings
from voxfleet_shared.config_changes import compare_settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role

KEYS = {"app": {"key": ["old-key", "new-key"]}, "batch": "batch-key"}


@pytest.fixture(autouse=True)
def no_models_held(monkeypatch):
    """Other test modules keep served models in constants, which would count as in use."""
    monkeypatch.setattr(catalog, "_held", WeakValueDictionary())


def reconfigure(client, **changes):
    running = client.backend.settings
    new = Settings(**running.model_dump() | changes)
    client.backend.reconfigure(compare_settings(running, new).settings)


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def open_call(client, key):
    url = str(client.base_url).replace("http", "ws") + "/v1/realtime"
    socket = await connect(url, additional_headers=bearer(key), proxy=None)
    assert json.loads(await socket.recv())["type"] == "session.created"
    return socket


async def assert_revoked(socket):
    assert json.loads(await socket.recv())["error"]["code"] == "invalid_api_key"
    with pytest.raises(ConnectionClosed) as caught:
        await socket.recv()
    assert caught.value.rcvd.code == 1008


async def test_a_removed_key_loses_its_calls_and_secrets_but_not_its_request(gateway, vocoder):
    async with gateway(keys=KEYS) as client:
        minted = await client.post(
            "/v1/realtime/client_secrets", json={}, headers=bearer("old-key")
        )
        secret = minted.json()["value"]
        by_key, by_secret, kept = [
            await open_call(client, k) for k in ("old-key", secret, "new-key")
        ]
        accepted = client.speak("Wait.", key="old-key")
        await until(lambda: vocoder.texts)

        reconfigure(client, keys={"app": "new-key"})

        await assert_revoked(by_key)
        await assert_revoked(by_secret)
        with pytest.raises(InvalidStatus, match="401"):
            await open_call(client, secret)
        statuses = [(await client.speak(key=k)).status_code for k in ("old-key", "batch-key")]
        assert statuses == [401, 401]
        vocoder.go.set()
        assert (await accepted).status_code == 200
        await kept.send(json.dumps({"type": "input_audio_buffer.clear"}))
        assert json.loads(await kept.recv())["type"] == "input_audio_buffer.cleared"
        await kept.close()


async def test_a_first_key_ends_the_calls_that_had_none(gateway):
    async with gateway() as client:
        socket = await open_call(client, "anything")
        reconfigure(client, api_key="first-key")
        await assert_revoked(socket)
        assert (await client.speak()).status_code == 401
        assert (await client.speak(key="first-key")).status_code == 200


async def test_other_keys_keep_what_they_have_used_of_their_rate(gateway):
    slow = {"slow": {"key": "slow-key", "requests_per_minute": 1}}
    async with gateway(keys=slow | {"other": "other-key"}) as client:
        assert (await client.speak(key="slow-key")).status_code == 200
        reconfigure(client, keys=slow | {"added": "added-key"})
        assert (await client.speak(key="slow-key")).status_code == 429
        assert (await client.speak(key="added-key")).status_code == 200


async def test_an_added_key_has_its_own_data_and_quotas_follow_the_settings(gateway):
    async def submit(key):
        return await client.speak(key=key, background=True)

    async def listed(key):
        return len((await client.get("/v1/jobs", headers=bearer(key))).json()["data"])

    async with gateway(api_key="first-key") as client:
        assert (await submit("first-key")).is_success
        reconfigure(client, keys={"added": {"key": "added-key", "max_jobs": 1}})
        assert await listed("added-key") == 0
        assert [(await submit("added-key")).is_success for _ in range(2)] == [True, False]
        reconfigure(client, keys={}, max_jobs=1)
        assert (await submit("first-key")).status_code == 429
        reconfigure(client, keys={"added": {"key": "again-key", "max_jobs": 2}})
        assert (await submit("again-key")).is_success
        assert (await listed("first-key"), await listed("again-key")) == (1, 2)


async def test_voices_and_the_lexicon_apply_to_the_next_request(gateway, vocoder):
    async with gateway(keys=KEYS) as client:
        assert not (await client.speak(key="batch-key", voice="host")).is_success
        reconfigure(client, voices={"host": "bob"}, lexicon={"tea": "coffee"})
        assert (await client.speak("Some tea.", key="batch-key", voice="host")).is_success
    assert vocoder.texts[-1] == "some coffee."


def test_changes_are_named_without_their_values():
    models = {"a": {"source": "one"}, "b": {"source": "two"}}
    running = Settings(models=models, keys=KEYS)
    new = Settings(
        models={"a": {"source": "three", "threads": 1}, "c": {"source": "two"}},
        keys={"app": "secret-key"},
        max_jobs=5,
        port=1,
        bus={"lease_s": 9},
    )
    changes = compare_settings(running, new)
    assert changes.applied == [
        "models.a: changed (threads, source)",
        "models.b: removed",
        "models.c: added",
        "max_jobs: changed",
        "keys.app: changed (key)",
        "keys.batch: removed",
    ]
    assert changes.needs_restart == ["port", "bus.lease_s"]
    assert (changes.settings.port, changes.settings.max_jobs) == (running.port, 5)


@pytest.mark.parametrize(
    ("running", "new", "cause"),
    [
        ({"api_key": "key"}, {}, "let everyone in"),
        ({"keys": KEYS, "host": "0.0.0.0"}, {"host": "127.0.0.1"}, "let everyone in"),
        ({"wyoming_port": 0}, {"api_key": "key"}, "needs wyoming_key"),
        (
            {"wyoming_port": 0, "keys": KEYS, "wyoming_key": "app"},
            {"api_key": "key"},
            "wyoming_key",
        ),
    ],
)
def test_a_change_that_leaves_a_way_in_without_a_key_is_refused(running, new, cause):
    with pytest.raises(SetupError, match=cause):
        compare_settings(Settings(**running), Settings(**new))


async def test_a_request_stays_with_the_generation_that_it_began_with(gateway, bus, vocoder):
    newer = type(vocoder)()
    status = vocoder_status("model", generation=1, weights="other", **FAST)
    status = status.model_copy(update={"worker": "newer", "generation": 1})
    async with (
        gateway(models={"model": {"source": "old"}}) as client,
        running_worker(bus, newer, ModelStage("model", Role.VOCODER, 1)),
    ):
        await announce(bus, status, lease_s=60)
        await client.backend.registry.refresh()
        long = client.speak("Wait. " + "This is one of many sentences. " * 60)
        await until(lambda: vocoder.texts)
        reconfigure(client, models={"model": {"source": "new", "generation": 1}})
        unused = asyncio.create_task(client.backend.wait_until_unused("model", 0))
        assert (await client.speak("Next.")).is_success
        assert not unused.done()
        vocoder.go.set()
        assert (await long).is_success
        assert newer.texts == ["next."]
        gc.collect()
        await asyncio.wait_for(unused, 60)


async def test_a_call_outlives_the_model_that_it_names(gateway):
    models = {name: {"source": name} for name in ("model", "gone")}
    async with gateway(models=models) as client, call(str(client.base_url), model="gone") as caller:
        await caller.update(
            audio={"input": {"turn_detection": None, "transcription": {"model": "gone"}}}
        )
        reconfigure(client, models={"model": models["model"]})
        await caller.append(bytes(48_000))
        await caller.send("input_audio_buffer.commit")
        failed = await caller.next("conversation.item.input_audio_transcription.failed")
        assert failed["error"]["code"] == "model_not_found"
        await caller.send("response.create")
        await until(lambda: caller.of("response.done"))
        [done] = caller.of("response.done")
        assert done["response"]["status_details"]["error"]["code"] == "model_not_found"
        await caller.send("input_audio_buffer.clear")
        await until(lambda: caller.of("input_audio_buffer.cleared"))


async def test_a_removed_model_is_needed_until_its_queued_jobs_have_run(gateway, vocoder):
    async def status(job):
        return (await client.get(f"/v1/jobs/{job['id']}")).json()["status"]

    async with gateway(models={"model": {"source": "old"}}, jobs={"lease_s": 1}) as client:
        job = (await client.speak("Wait.", model="model", background=True)).json()
        reconfigure(client, models={"other": {"source": "other"}})
        assert (await client.speak(model="model")).status_code == 404
        gc.collect()
        unused = asyncio.create_task(client.backend.wait_until_unused("model", 0))
        async with background_tasks(JobRunner(client.backend).run()):
            await until(lambda: vocoder.texts)
            assert not unused.done()
            vocoder.go.set()
            await until(lambda: gc.collect() >= 0 and unused.done())
        assert await status(job) == "completed"


async def test_a_removed_model_leaves_the_gauges_so_that_no_alert_fires(gateway):
    async def series():
        lines = (await client.get("/metrics")).text.splitlines()
        gauges = ("model_ready", "workers", "worker_capacity", "queue_depth")
        own = [line for line in lines if 'model="model"' in line]
        return [line for line in own if line.removeprefix("voxfleet_").startswith(gauges)]

    async with gateway(models={"model": {"source": "old"}}) as client:
        assert 'voxfleet_model_ready{model="model"} 1.0' in await series()
        reconfigure(client, models={"other": {"source": "other"}})
        assert await series() == []
