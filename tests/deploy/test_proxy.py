"""The real nginx, with Compose's command and config. Only the addresses differ."""

import asyncio
import contextlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest
from websockets.sync.client import connect
from wyoming.ping import Ping

from tests.deploy.name_server import NameServer
from tests.deploy.tools import CPU, WYOMING, free_port, services, tool
from tests.support import wyoming_client as wy
from tests.support.audio import SENTENCE, speak, upload, words
from tests.support.processes import Gateway, Process, wait_until
from voxfleet_gateway.audio.samples import quantise

pytestmark = pytest.mark.deploy


@pytest.fixture
def names():
    with NameServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def nginx_as(service, gateway_port, names, folder, modules=()):
    """Gives its process and its port."""
    (mount,), port = service["volumes"], free_port()
    own_port = service["ports"][0]["target"]
    config = (
        Path(mount["source"])
        .read_text()
        .replace("127.0.0.11", f"127.0.0.1:{names.server_address[1]}")
        .replace(f"gateway:{own_port}", f"gateway:{gateway_port}")
        .replace(f"listen {own_port}", f"listen 127.0.0.1:{port}")
    )
    (folder / "proxy.conf").write_text("".join(f"load_module {it};" for it in modules) + config)
    here = {"nginx": tool("nginx"), "/tmp": folder, mount["target"]: folder / "proxy.conf"}
    command = [here.get(word, word) for word in service["entrypoint"]]
    if os.geteuid() == 0:  # It would change to an account that may not exist.
        command += ["-g", "user root;"]
    with contextlib.closing(Process(command, folder / "proxy.log", os.environ)) as nginx:
        yield nginx, port


@contextlib.contextmanager
def proxy_to(gateway_port, names, folder):
    with nginx_as(services(CPU)["proxy"], gateway_port, names, folder) as (nginx, port):
        proxy = Gateway(f"http://127.0.0.1:{port}")

        def has_resolved():
            assert nginx.popen.poll() is None, nginx.output
            with contextlib.suppress(httpx2.ConnectError):
                return proxy.http.get("/healthz").is_success

        with proxy.http:
            wait_until(has_resolved)
            yield proxy


@pytest.fixture
def proxy(small_fleet, names, tmp_path):
    with proxy_to(urlsplit(small_fleet.url).port, names, tmp_path) as running:
        yield running


def test_a_replica_joins_and_leaves_without_a_request_failing(small_fleet, proxy, names):
    def transcribe_some():
        with ThreadPoolExecutor(2) as pool:
            for text in pool.map(lambda file: proxy.transcribe(file).text, [upload(speak())] * 2):
                assert words(text) == words(SENTENCE)

    port = str(urlsplit(small_fleet.url).port)
    process = small_fleet.start("replica", "gateway", VOXFLEET_HOST="127.0.0.2", VOXFLEET_PORT=port)
    replica = Gateway(process.wait_for_output(r" at (http\S+)")[1])
    names.replicas.append("127.0.0.2")
    with replica.http:
        wait_until(
            lambda: (
                proxy.http.get("/v1/models")
                and replica.metric("voxfleet_requests_total", route="/v1/models")
            )
        )
        transcribe_some()
        assert replica.metric("voxfleet_requests_total", route="/v1/audio/transcriptions")
    small_fleet.processes.pop("replica").close()  # Its address is still given out.
    transcribe_some()


def test_the_gateways_own_page_can_open_a_call(proxy):
    url = proxy.url.replace("http", "ws") + "/v1/realtime?intent=transcription"
    with connect(url, origin=proxy.url, proxy=None) as call:
        assert "session.created" in call.recv(timeout=60)


def test_wyoming_passes_through_its_own_proxy(small_fleet, names, tmp_path):
    target = urlsplit(wy.address_in(small_fleet.processes["gateway"].output)).port
    # The image's nginx has the module built in, and some other builds have it beside them.
    modules = Path(tool("nginx")).resolve().parents[1].glob("lib/nginx/**/ngx_stream_module.so")
    with nginx_as(services(WYOMING)["wyoming"], target, names, tmp_path, modules) as (nginx, port):
        address = f"tcp://127.0.0.1:{port}"

        def has_resolved():
            assert nginx.popen.poll() is None, nginx.output
            with contextlib.suppress(ConnectionError):
                return asyncio.run(wy.exchange(address, [Ping()], "pong"))

        wait_until(has_resolved)
        text = asyncio.run(wy.transcript(address, quantise(speak()).tobytes()))
    assert words(text) == words(SENTENCE)


def read_until(connection, ending):
    received = b""
    while not received.endswith(ending):
        more = connection.recv(4096)
        assert more, received
        received += more
    return received


def test_a_large_upload_and_its_reply_are_passed_on_as_they_come(names, tmp_path):
    """The test plays the gateway, because it must hold back the rest of each body."""
    with socket.create_server(("127.0.0.1", 0)) as gateway:
        gateway.settimeout(60)

        def pass_health_check():
            with gateway.accept()[0] as check:
                read_until(check, b"\r\n\r\n")
                check.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

        threading.Thread(target=pass_health_check).start()
        with (
            proxy_to(gateway.getsockname()[1], names, tmp_path) as proxy,
            socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port), 60) as client,
        ):
            client.sendall(b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3000000000\r\n\r\nsound")
            with gateway.accept()[0] as request:
                request.settimeout(60)
                assert b"Content-Length: 3000000000" in read_until(request, b"sound")
                request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nfirst word")
                assert read_until(client, b"first word").startswith(b"HTTP/1.1 200")
