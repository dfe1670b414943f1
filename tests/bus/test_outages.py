"""A real Redis that cannot be used for a while."""

import asyncio
import contextlib
import socket

import numpy as np
import pytest
import redis

from tests.support.stubs import (
    CONFIG,
    STAGE,
    TextTask,
    UppercaseHandler,
    running_worker,
    send,
    until,
    worker_status,
)
from voxfleet.supervisor.redis import server_command
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry, announce
from voxfleet_shared.bus.tensors import TensorBudget, TensorStore
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import SetupError, UnavailableError


@contextlib.asynccontextmanager
async def busy(server):
    server.client.config_set("lua-time-limit", 10)
    with socket.socket(socket.AF_UNIX) as other:
        other.connect(str(server.folder / "redis.sock"))
        other.sendall(b"EVAL 'while true do end' 0\r\n")
        yield "busy running a script"
        server.client.script_kill()
        await asyncio.to_thread(other.recv, 1)


@contextlib.asynccontextmanager
async def demoted(server):
    with socket.create_server(("127.0.0.1", 0)) as mute_primary:
        server.client.replicaof(*mute_primary.getsockname())
        yield "read only replica"
        server.client.replicaof("NO", "ONE")


@contextlib.asynccontextmanager
async def loading(server):
    server.client.mset({f"other:{number}": "x" * 2000 for number in range(3000)})
    server.client.config_set("rdbcompression", "no")
    server.client.save()
    server.kill()
    slowly = ["--key-load-delay", "20000", "--loading-process-events-interval-bytes", "1024"]
    starting = asyncio.to_thread(server.start, [*server_command(server.folder), *slowly])
    started = asyncio.create_task(starting)
    yield "loading the dataset"
    server.client.config_set("key-load-delay", 0)
    await started
    server.client.delete(*server.client.keys("other:*"))


@pytest.mark.parametrize("outage", [busy, demoted, loading])
async def test_work_waits_for_a_redis_that_refuses_it(
    bus, dispatcher, redis_server, outage, caplog
):
    async with running_worker(bus, UppercaseHandler()):
        assert (await send(dispatcher, "before")).text == "BEFORE"
        async with outage(redis_server) as message:
            during = send(dispatcher, "during")
            await until(lambda: message in caplog.text or "UNBLOCKED" in caplog.text)
        assert (await during).text == "DURING"


async def test_a_name_that_does_not_resolve_yet_is_waited_for(redis_server, monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as picked:
        port = picked.getsockname()[1]
    redis_server.kill()
    redis_server.start(
        [*server_command(redis_server.folder), "--bind", "127.0.0.1", "--port", str(port)]
    )
    known, resolve = {}, socket.getaddrinfo

    def look_up(name, *arguments):
        if name not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(known[name], *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    async with contextlib.aclosing(Bus(f"redis://redis.test:{port}")) as bus:
        await bus.verify()
        await until(lambda: "Name or service not known" in caplog.text)
        known["redis.test"] = "127.0.0.1"
        assert await bus.retry(bus.control.ping)


async def test_many_who_wait_do_not_each_keep_trying(bus, redis_server, caplog):
    tries = 0

    async def ping():
        nonlocal tries
        tries += 1
        return await bus.control.ping()

    redis_server.kill()
    waiting = asyncio.gather(*(bus.retry(ping) for _ in range(200)))
    with pytest.raises(UnavailableError):
        await bus.retry(bus.control.ping, timeout_s=0)
    redis_server.start()
    assert all(await waiting)
    assert tries <= 2 * 200
    assert caplog.text.count("waiting for Redis") == 1


async def test_clean_up_outlasts_an_outage(bus, redis_server):
    redis_server.client.set("voxfleet:litter", 1)
    async with demoted(redis_server):
        bus.cleanup_later(lambda: bus.control.delete("voxfleet:litter"))
        with pytest.raises(UnavailableError):
            await bus.retry(lambda: bus.control.delete("voxfleet:other"), timeout_s=1)
    await until(lambda: not redis_server.client.keys())


async def test_a_full_redis_refuses_new_work_and_finishes_what_it_has(
    bus, dispatcher, queued, redis_server
):
    accepted = send(dispatcher, "accepted")
    await queued(1)
    redis_server.client.config_set("maxmemory", 1)
    async with contextlib.aclosing(Bus(redis_server.url, timeout_s=3600)) as gateways:
        refusing = Dispatcher(gateways, WorkerRegistry(gateways, CONFIG), worker_wait_s=3600)
        with pytest.raises(UnavailableError, match=r"Redis is full.*maxmemory"):
            await asyncio.wait_for(send(refusing, "new"), 30)

    consumer = Consumer(bus, STAGE, lease_s=60)
    async with asyncio.timeout(30):
        [claim] = await consumer.claim(1)
        await consumer.send_delta(claim, TextTask(text="a delta"))
        assert (await accepted).text == "a delta"


async def test_workers_stay_known_while_redis_is_full(bus, redis_server):
    redis_server.client.config_set("maxmemory", 1)
    await announce(bus, worker_status(), lease_s=60)
    registry = WorkerRegistry(bus, BusConfig(lease_s=60))
    await registry.refresh()
    assert registry.ready(STAGE)


async def test_a_full_redis_drops_its_cache_for_a_task(bus, dispatcher, redis_server):
    async with TensorBudget(bus, BusConfig()).pin(["cached"], 1):
        await TensorStore(bus).put("cached", {"x": np.zeros(40 << 20, np.uint8)})
        redis_server.client.config_set("maxmemory", 30 << 20)
    async with asyncio.timeout(30), running_worker(bus, UppercaseHandler()):
        assert (await send(dispatcher, "new")).text == "NEW"


async def test_a_refused_tensor_is_not_quoted_in_the_log(bus, redis_server, caplog):
    tensors = {"x": np.frombuffer(b"private audio", np.uint8)}
    async with demoted(redis_server):
        putting = asyncio.create_task(TensorStore(bus).put("name", tensors))
        await until(lambda: "read only replica" in caplog.text)
    await putting
    assert "HSET" not in caplog.text


async def test_a_mistaken_command_is_not_waited_out(bus):
    with pytest.raises(redis.ResponseError, match="wrong number of arguments"):
        await bus.retry(lambda: bus.control.execute_command("GET"))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://:kumquat@localhost", "must begin with redis://"),
        ("redis://:kumquat", "percent-encode"),
        ("redis://:kumquat/kumquat@localhost", "percent-encode"),
        ("redis://me:1/kumquat@localhost", "percent-encode"),
        ("redis://me:1#kumquat@localhost", "percent-encode"),
        ("redis://me:1?kumquat@localhost", "percent-encode"),
        ("redis://:[kumquat]@localhost", "percent-encode"),
        ("redis://localhost?password=a&kumquat", "percent-encode"),
        ("redis://localhost?pasword=kumquat", "did you mean password"),
        ("redis://localhost?password=", "password is empty"),
        ("redis://localhost?db=first", "Invalid value for 'db'"),
        ("redis://localhost/first", "must have the form"),
        ("redis://localhost?ssl_cert_reqs=none", "needs TLS"),
        ("unix://redis.sock", "unix:///PATH"),
    ],
)
def test_a_malformed_url_is_explained_without_its_password(url, cause):
    with pytest.raises(SetupError, match=cause) as caught:
        Bus(url)
    assert "kumquat" not in caught.value.message
