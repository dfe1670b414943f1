"""Clients that stall, and a gateway that stops."""

import asyncio
import contextlib
import json
import resource
from socket import create_connection

import httpx2
import pytest

from tests.access.raw_clients import head, open_websocket, sending
from tests.support.processes import VOXFLEET, Gateway, Process, isolated_environment
from tests.support.stub_gateway import SPEECH
from tests.support.stubs import until
from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.http_server import http_server
from voxfleet_shared.serving import listen


def request(text):
    body = json.dumps(SPEECH | {"input": text})
    return head(len(body)) + body


@pytest.mark.parametrize("sent", ["", "POST /v1/audio/sp", request("Hi.") + "GET /"])
async def test_a_connection_that_never_finishes_its_headers_is_closed(gateway, sent):
    async with gateway(stall_timeout_s=0.3) as client, sending(client, sent) as reader:
        assert (await reader.read()).count(b"200 OK") == sent.count("Hi.")


async def test_endless_headers_are_refused(gateway):
    async with gateway() as client, sending(client, "GET / HTTP/1.1\r\nx: " + "x" * 70_000) as it:
        assert (await it.read()).endswith(b"The headers may hold 64 KB.")


async def test_endless_pipelined_requests_are_refused(gateway):
    requests = "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n" * 1000
    async with gateway() as client, sending(client, requests) as reader:
        assert (await reader.read()).count(b"200 OK") < 100


async def test_a_flood_of_pings_ends_the_call(gateway):
    async with gateway() as client, open_websocket(client) as socket:
        socket.transport.write(b"\x89\x80\0\0\0\0" * 5000)
        await socket.wait_closed()
        assert (await client.speak()).is_success


async def test_idle_connections_are_evicted_and_busy_ones_are_not(gateway, vocoder, monkeypatch):
    monkeypatch.setattr("voxfleet_shared.http_server._MAX_IDLE", 4)
    async with (
        gateway() as client,
        open_websocket(client) as socket,
        contextlib.AsyncExitStack() as stack,
    ):
        working = client.speak("Wait.")
        await until(lambda: vocoder.texts)
        silent = [await stack.enter_async_context(sending(client, "")) for _ in range(8)]
        assert await silent[0].read() == b""
        vocoder.go.set()
        assert (await working).is_success
        await (await socket.ping())


def test_silent_sockets_cannot_use_up_the_descriptors(redis_server, tmp_path):
    limited = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *VOXFLEET, "gateway"]
    variables = {"VOXFLEET_REDIS_URL": redis_server.url, "VOXFLEET_API_KEY": "key"}
    process = Process(limited, tmp_path / "log", isolated_environment(tmp_path, **variables))
    with contextlib.closing(process), contextlib.ExitStack() as stack:
        api = Gateway(process.wait_for_output(r"listening at (\S+)")[1], "key")
        for _ in range(300):
            stack.enter_context(create_connection(("127.0.0.1", api.http.base_url.port)))
        with contextlib.suppress(httpx2.TransportError):  # It may be accepted in the same burst.
            api.http.get("/healthz")
        assert api.http.get("/v1/jobs").status_code == 200


async def test_a_gateway_that_is_out_of_descriptors_is_not_ready(gateway):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with gateway() as client:
        assert (await client.get("/readyz")).is_success
        resource.setrlimit(resource.RLIMIT_NOFILE, (4, hard))
        try:
            response = await client.get("/readyz")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert (response.status_code, response.json()["waiting_for"]) == (503, ["file descriptors"])


async def test_a_body_that_stops_coming_gets_a_408(gateway):
    async with gateway(stall_timeout_s=0.3) as client, sending(client, head(9) + "{") as reader:
        assert b"(stall_timeout_s)" in await reader.read()


async def test_slow_work_is_not_taken_for_a_stalled_client(gateway, vocoder):
    async with gateway(stall_timeout_s=1) as client, open_websocket(client) as socket:
        asyncio.get_running_loop().call_later(1.5, vocoder.go.set)
        assert (await client.speak("Wait.")).is_success
        await (await socket.ping())


async def test_a_client_that_stops_reading_loses_its_slot(gateway, vocoder):
    async with (
        gateway(stall_timeout_s=1, max_requests=1) as client,
        sending(client, request("This is loud. " * 200)),
    ):
        await until(lambda: vocoder.texts)
        while (await client.speak()).status_code == 429:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        assert len(vocoder.texts) < 50


async def test_a_client_that_reads_slowly_gets_all_of_a_large_reply(gateway):
    async with gateway(stall_timeout_s=1) as client:
        names = {f"{number:0>1000}": "anna" for number in range(6000)}
        client.backend.settings.voices.update(names)
        async with client.stream("GET", "/v1/audio/voices") as response:
            async for _ in response.aiter_bytes(1 << 20):
                await asyncio.sleep(0.1)
        assert response.num_bytes_downloaded > 24e6


@pytest.fixture
async def stopping(gateway, drain_s):
    """A second gateway, with a function that begins to stop it."""
    async with gateway(drain_s=drain_s) as client:
        settings, stop = client.backend.settings, asyncio.Event()
        await (backend := JobBackend(settings)).registry.refresh()

        async def serve(listener):
            async with (
                backend.running(),
                http_server(create_app(backend), listener, settings),
            ):
                await stop.wait()

        listener = listen("127.0.0.1", 0)
        client.base_url = client.base_url.copy_with(port=listener.getsockname()[1])
        serving = asyncio.create_task(serve(listener))

        async def begin():
            stop.set()
            await until(lambda: listener.fileno() < 0)

        yield client, begin
        await cancel_all([serving])


@pytest.mark.parametrize("drain_s", [2])
async def test_a_stopping_gateway_finishes_requests_and_keeps_calls_for_a_while(stopping, vocoder):
    client, stop = stopping
    async with open_websocket(client) as socket:
        await socket.recv()
        open_request = client.speak("Wait.")
        await until(lambda: vocoder.texts)
        await stop()
        vocoder.go.set()
        assert (await open_request).headers["connection"] == "close"
        await socket.send('{"type": "input_audio_buffer.clear"}')
        assert json.loads(await socket.recv())["type"] == "input_audio_buffer.cleared"
        await socket.wait_closed()
        assert socket.close_code == 1012


@pytest.mark.parametrize("drain_s", [1])
async def test_a_request_that_outlasts_the_drain_is_told_to_retry(stopping, vocoder):
    client, stop = stopping
    open_request = client.speak("Wait.")
    await until(lambda: vocoder.texts)
    await stop()
    response = await open_request
    assert (response.status_code, "drain_s" in response.text) == (503, True)
