import asyncio
import contextlib
import re
import socket
import subprocess
from importlib.resources import files

import pytest

from tests.network.certificates import Authority
from tests.network.secure_redis import MINIMAL_ACL, PASSWORD, PASSWORD_MARKER, SecureRedis
from tests.support.commands import one_line
from tests.support.processes import VOXFLEET, Process, isolated_environment
from tests.support.stubs import until
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.errors import SetupError

pytestmark = pytest.mark.network

SCHEME_HINT = "rediss:// if Redis uses TLS and with redis:// if not"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as picked:
        return picked.getsockname()[1]


@pytest.fixture
def server(authority, port):
    with contextlib.closing(SecureRedis(authority, "127.0.0.1", port)) as unstarted:
        yield unstarted


async def use(url, must_answer=False):
    async with asyncio.timeout(60), contextlib.aclosing(Bus(url)) as bus:
        await bus.verify(must_answer)
        assert await bus.retry(lambda: bus.script("depth", ["voxfleet:queue"])) == [[0, 0]]


async def refusal(url, must_answer=False):
    with pytest.raises(SetupError) as caught:
        await use(url, must_answer)
    assert PASSWORD_MARKER not in caught.value.message
    return caught.value.message


@pytest.mark.parametrize("user", ["", "fleet"])
async def test_a_password_may_hold_any_character(server, user, caplog):
    server.start()
    await use(server.url_for(user=user))
    assert not caplog.text


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"password": f"{PASSWORD}!"}, "invalid username-password"),
        ({"user": "stranger"}, "invalid username-password"),
        ({"password": None}, "it needs a password"),
        ({"ssl_ca_certs": None}, "certificate verify failed"),
        ({"ssl_ca_certs": "/absent.crt"}, "ssl_ca_certs names /absent.crt, which is missing"),
        ({"ssl_ca_certs": __file__}, "must be PEM"),
        ({"ssl_ca_cert": "ca.crt"}, "did you mean ssl_ca_certs?"),
        ({"ssl_cert_reqs": "always"}, "always"),
        ({"user": "", "db": 99}, "DB index is out of range"),
    ],
)
async def test_a_mistake_in_the_url_is_named(server, mistake, cause):
    server.start()
    assert cause in await refusal(server.url_for(**mistake))


async def test_a_certificate_for_another_name_is_refused(authority, port):
    with contextlib.closing(SecureRedis(authority, "127.0.0.1", port, "DNS:other")) as server:
        server.start()
        assert "not valid for '127.0.0.1'" in await refusal(server.url_for())


@pytest.mark.parametrize("scheme", ["redis", "rediss"])
async def test_a_wrong_scheme_is_pointed_out(server, port, scheme, caplog):
    """It looks like a proxy whose Redis is not up yet, so a process that may wait only warns."""
    server.start(**{"port": port, "tls_port": 0} if scheme == "rediss" else {})
    url = server.url_for(scheme, socket_connect_timeout=1)
    assert SCHEME_HINT in await refusal(url, must_answer=True)
    async with contextlib.aclosing(Bus(url)) as bus:
        await bus.verify()
        await until(lambda: SCHEME_HINT in caplog.text)
    assert PASSWORD_MARKER not in caplog.text


async def test_a_client_certificate_is_used_and_asked_for(server, authority, tmp_path):
    def url(issuer, **options):
        certificate, key = issuer.issue("client", passphrase=PASSWORD)
        return server.url_for(ssl_certfile=certificate, ssl_keyfile=key, **options)

    server.start(tls_auth_clients="yes")
    await use(url(authority, ssl_password=PASSWORD))
    for wrong in (server.url_for(), url(Authority(tmp_path), ssl_password=PASSWORD)):
        assert "client certificate" in await refusal(wrong, must_answer=True)
    assert "ssl_password if the key is encrypted" in await refusal(url(authority))


@pytest.mark.parametrize("taken", ["resetkeys", "-info", "-evalsha", "-xlen"])
async def test_a_missing_permission_is_named(server, taken):
    server.start()
    server.client.execute_command("ACL", "SETUSER", "fleet", taken)
    message = await refusal(server.url_for())
    assert "no permissions" in message.lower() or "can't run" in message


def test_the_minimal_acl_allows_every_command_in_the_scripts():
    scripts = "".join(each.read_text() for each in (files("voxfleet_shared.bus") / "lua").iterdir())
    called = set(re.findall(r"redis\.p?call\('(\w+)", scripts.lower()))
    assert called
    assert called <= set(re.findall(r"\+(\w+)", MINIMAL_ACL))


async def test_a_redis_that_evicts_gets_a_warning(server, caplog):
    server.start(maxmemory_policy="allkeys-lru")
    await use(server.url_for())
    assert "maxmemory-policy is allkeys-lru" in caplog.text


@pytest.mark.parametrize("command", ["serve", "gateway", "worker encoder"])
def test_each_command_says_it_in_one_line(server, command, tmp_path):
    server.start()
    environment = isolated_environment(
        tmp_path, VOXFLEET_REDIS_URL=server.url_for(ssl_ca_certs=None)
    )
    result = subprocess.run(
        [*VOXFLEET, *command.split()], env=environment, capture_output=True, text=True, timeout=120
    )
    assert "certificate verify failed" in one_line(result)


def test_a_gateway_that_starts_before_redis_still_learns_of_its_mistake(server, tmp_path):
    url = server.url_for(password=f"{PASSWORD}!")
    environment = isolated_environment(tmp_path, VOXFLEET_REDIS_URL=url, VOXFLEET_LOG_LEVEL="debug")
    gateway = Process([*VOXFLEET, "gateway"], tmp_path / "gateway.log", environment)
    with contextlib.closing(gateway):
        gateway.wait_for_output("listening at")
        server.start()
        assert gateway.popen.wait(60) == 1
    assert "invalid username-password" in gateway.output.splitlines()[-1]
    assert PASSWORD_MARKER not in gateway.output
    assert "Traceback" not in gateway.output
