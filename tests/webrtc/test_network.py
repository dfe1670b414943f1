"""Where media listens and what it contacts, bad offers, and calls that end without a hang-up."""

import asyncio
import contextlib
import itertools
import re
import signal
import socket
import threading

import psutil
import pytest
from aioice import ice, stun
from aioice.turn import make_integrity_key
from aiortc.sdp import candidate_from_sdp
from pydantic import ValidationError
from websockets.exceptions import ConnectionClosedOK

from tests.support.processes import VOXFLEET, Process, isolated_environment
from tests.support.realtime import call
from tests.support.stubs import until
from tests.webrtc.peers import CALLS, an_offer, sdk, webrtc_call
from voxfleet_gateway.api.openai.realtime import inbound
from voxfleet_gateway.api.openai.realtime.ice import bind_media_socket, may_contact
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import Settings, WebRtcConfig
from voxfleet_shared.config_loading import load_settings

SDP = {"content-type": "application/sdp"}


def udp_sockets():
    return {tuple(each.laddr) for each in psutil.Process().net_connections("udp")}


def candidates(description):
    lines = set(re.findall(r"a=candidate:(.*)\r", description))
    return sorted((it.type, it.ip, it.port) for it in map(candidate_from_sdp, lines))


def with_candidates(offer, *addresses):
    lines = "".join(f"a=candidate:1 1 udp 9 {ip} {port} typ host\r\n" for ip, port in addresses)
    return re.sub(r"(a=candidate:.*\n)+", lines, offer)


@contextlib.contextmanager
def udp_listener():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.setblocking(False)
        yield listener


async def test_one_socket_listens_on_the_host_and_no_candidate_is_contacted(gateway, monkeypatch):
    def forbid(*_, **__):
        pytest.fail("it used mDNS or a STUN server")

    monkeypatch.setattr(ice, "get_or_create_mdns_protocol", forbid)
    monkeypatch.setattr(ice, "server_reflexive_candidate", forbid)
    with udp_listener() as bystander:
        before = udp_sockets()

        def misleading(offer):
            return with_candidates(offer, bystander.getsockname(), ("a-b.local", 9))

        async with gateway() as client, webrtc_call(client.url, edit=misleading) as peer:
            [(kind, *address)] = candidates(peer.reply.text)
            own = {(it.host, it.port) for it in peer.ice.local_candidates}
            assert (kind, address[0]) == ("host", "127.0.0.1")
            assert udp_sockets() - before - own == {tuple(address)}
        assert udp_sockets() == before
        with pytest.raises(BlockingIOError):
            bystander.recv(1)


@pytest.mark.parametrize(("host", "address"), [("localhost", "127.0.0.1"), ("127.0.0.2",) * 2])
async def test_media_binds_the_address_that_the_host_names(host, address):
    with await bind_media_socket(Settings(host=host)) as media:
        assert media.getsockname()[0] == address


@pytest.mark.parametrize("servers", [[], [{"url": "stun:127.0.0.1"}]])
def test_only_public_candidates_are_checked_first_and_only_with_ice_servers(servers):
    def is_allowed(ip):
        candidate = candidate_from_sdp(f"1 1 udp 9 {ip} 9 typ host")
        return may_contact(candidate, WebRtcConfig(ice_servers=servers))

    others = "127.0.0.1 10.0.0.1 169.254.0.1 100.64.0.1 224.0.0.251 ::1 ::ffff:10.0.0.1 ff0e::1"
    assert not any(map(is_allowed, [*others.split(), "64:ff9b::a00:1", "a.local", "example.com"]))
    assert is_allowed("1.2.3.4") == bool(servers)


@pytest.mark.network
async def test_configured_servers_addresses_and_ports_are_used(gateway):
    loop, usernames = asyncio.get_running_loop(), set()

    async def serve_stun_and_turn():
        while True:
            data, sender = await loop.sock_recvfrom(server, 2048)
            request = stun.parse_message(data)
            kind, given = stun.Class.RESPONSE, {"XOR-MAPPED-ADDRESS": ("127.0.0.3", 3)}
            if request.message_method != stun.Method.BINDING:
                usernames.add(request.attributes.get("USERNAME"))
                given |= {"XOR-RELAYED-ADDRESS": ("127.0.0.4", 4), "LIFETIME": 600}
                if "USERNAME" not in request.attributes:
                    kind, given = stun.Class.ERROR, {"ERROR-CODE": (401, "Who?")}
                    given |= {"REALM": "here", "NONCE": b"once"}
            reply = stun.Message(request.message_method, kind, request.transaction_id)
            reply.attributes.update(given)
            if "USERNAME" in request.attributes:
                reply.add_message_integrity(make_integrity_key("ann", "here", "s3cr3t"))
            server.sendto(bytes(reply), sender)

    with udp_listener() as server:
        with udp_listener() as spare:
            port, at = spare.getsockname()[1], f"127.0.0.1:{server.getsockname()[1]}"
        turn = {"url": f"turn:{at}", "username": "ann", "credential": "s3cr3t"}
        webrtc = {"ports": f"{port}-{port}", "advertised_addresses": "127.0.0.2"}
        webrtc["ice_servers"] = [{"url": f"stun:{at}"}, turn]
        offer = await an_offer()
        async with background_tasks(serve_stun_and_turn()), gateway(webrtc=webrtc) as client:
            answer = (await client.post(CALLS, content=offer, headers=SDP)).text
            assert candidates(answer) == [
                ("host", "127.0.0.2", port),
                ("relay", "127.0.0.4", 4),
                ("srflx", "127.0.0.3", 3),
            ]
            assert ("127.0.0.1", port) in udp_sockets()
            assert "ann" in usernames
            assert "s3cr3t" not in answer + repr(client.backend.settings)
            full = await client.post(CALLS, content=offer, headers=SDP)
            assert (full.status_code, "webrtc.ports" in full.text) == (429, True)


def test_settings_come_from_variables_and_survive_the_supervisors_copy(monkeypatch):
    monkeypatch.setenv("VOXFLEET_WEBRTC__PORTS", "40000-40009")
    monkeypatch.setenv("VOXFLEET_WEBRTC__ADVERTISED_ADDRESSES", "127.0.0.2,::1")
    monkeypatch.setenv("VOXFLEET_WEBRTC__ICE_SERVERS", '[{"url": "stun:127.0.0.1:3478"}]')
    config = load_settings().webrtc
    assert config.ports == (40_000, 40_009)
    assert list(map(str, config.advertised_addresses)) == ["127.0.0.2", "::1"]
    assert WebRtcConfig.model_validate_json(config.model_dump_json()) == config
    for bad in (
        {"ports": "9-1"},
        {"ports": [9, 1]},
        {"ports": "1-70000"},
        {"advertised_addresses": ["a.example"]},
        {"ice_servers": [{"url": "turn:127.0.0.1"}]},
        {"ice_servers": [{"url": "stun:127.0.0.1:70000"}]},
        {"ice_servers": [{"url": "stun:127.0.0.1"}] * 2},
    ):
        with pytest.raises(ValidationError):
            Settings(webrtc=bad)


async def test_bad_offers_are_told_why_and_leave_nothing_behind(gateway):
    offer, origin = await an_offer(), {"origin": "https://app.example"}
    offers = {
        "not SDP": "",
        "'v=0'": '{"sdp": 1}',
        "one audio section": "v=0\r\n",
        "only a data channel": offer + "m=video 9 UDP/TLS/RTP/SAVPF 96\r\n",
        "not valid SDP": offer.replace("m=audio", "m=audio x"),
        "opus/48000": offer.replace("opus/", "other/"),
        "BUNDLE": offer.replace("a=group", "a=x"),
        "fingerprint": offer.replace("a=fingerprint", "a=x"),
        "password": offer.replace("a=ice-pwd", "a=x"),
        "RTCP mux": offer.replace("a=rtcp-mux", "a=x"),
        "sctp-port": offer.replace("a=sctp-port", "a=x"),
        "ICE-lite": offer.replace("t=0 0", "t=0 0\r\na=ice-lite"),
        "64 candidates": with_candidates(offer, *[("127.0.0.1", 9)] * 65),
        "32,768": offer + "a=x\r\n" * 7000,
    }
    forms = {
        "sdp": {"session": (None, "{}")},
        "session": {"sdp": (None, offer), "session": (None, "{")},
        "session.audio.output.speed": {
            "sdp": ("offer.sdp", offer),
            "session": ("session.json", '{"audio": {"output": {"speed": 9}}}'),
        },
    }
    async with gateway(max_sessions=1, allowed_origins=[origin["origin"]]) as client:
        before = udp_sockets()
        for cause, body in offers.items():
            reply = await client.post(CALLS, content=body, headers=SDP)
            error = reply.json()["error"]
            assert (reply.status_code, error["param"]) == (400, "sdp"), cause
            assert cause in error["message"]
        for param, files in forms.items():
            reply = await client.post(CALLS, files=files)
            assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
        assert (await client.post(CALLS, content=bytes(5 << 20), headers=SDP)).status_code == 413
        assert udp_sockets() == before
        reply = await client.post(CALLS, content=offer, headers=SDP | origin)
        assert reply.status_code == 201
        assert "location" in reply.headers["access-control-expose-headers"]


@pytest.mark.survival
async def test_a_client_that_never_connects_or_vanishes_is_let_go(gateway, monkeypatch, bus):
    before = udp_sockets()
    async with gateway(webrtc={"connect_timeout_s": 0.01}) as client:
        (await client.post(CALLS, content=await an_offer(), headers=SDP)).raise_for_status()
        await until(lambda: udp_sockets() == before)
    monkeypatch.setattr(ice, "CONSENT_INTERVAL", 0.05)
    monkeypatch.setattr(ice, "CONSENT_FAILURES", 1)
    async with gateway() as client, webrtc_call(client.url) as peer:
        peer.ice._query_consent_task.cancel()
        peer.ice._protocols[0].transport.sendto = lambda *_: None
        await until(lambda: not client.backend.calls._open)
    assert udp_sockets() == before
    assert not [it for it in threading.enumerate() if it.name == "audio-decoder"]
    assert not await bus.control.keys("voxfleet:call:*")


@pytest.mark.fuzz
async def test_no_damaged_offer_fails_and_no_hang_up_during_the_handshake_leaks(gateway, caplog):
    before, lines = udp_sockets(), (await an_offer()).splitlines(keepends=True)
    damages = [
        lambda line: "",
        lambda line: line * 2,
        lambda line: line.partition(":")[0].strip() + "\r\n",
        lambda line: re.sub(r"\d+", "0", line),
        lambda line: re.sub(r"\d+", "99999", line, count=1),
        lambda line: re.sub(r"[^ :=]+\r", "é\r", line),
    ]
    async with gateway() as client:
        for at, damage in itertools.product(range(len(lines)), damages):
            offer = "".join([*lines[:at], damage(lines[at]), *lines[at + 1 :]])
            reply = await client.post(CALLS, content=offer, headers=SDP)
            assert reply.status_code in (201, 400), damage(lines[at])
            if reply.is_success:
                assert re.search(r"m=audio [1-9].*opus", reply.text, re.DOTALL), damage(lines[at])
                (await client.post(f"{reply.headers['location']}/hangup")).raise_for_status()
        for delay_ms in range(0, 100, 10):
            async with webrtc_call(client.url, with_channel=False) as peer:
                await asyncio.sleep(delay_ms / 1000)
                (await client.post(f"{CALLS}/{peer.id}/hangup")).raise_for_status()
    assert udp_sockets() == before
    assert not [it for it in threading.enumerate() if it.name == "audio-decoder"]
    assert not [it.getMessage() for it in caplog.records if it.levelname == "ERROR"]


@pytest.mark.survival
@pytest.mark.parametrize("limit", ["MAX_UNSENT_BYTES", "MAX_UNHANDLED_BYTES"])
async def test_a_client_that_sends_and_never_reads_is_hung_up_on(gateway, monkeypatch, limit):
    monkeypatch.setattr(inbound, "MAX_UNSENT_BYTES", 20_000)
    async with gateway() as client, webrtc_call(client.url) as peer:
        [(held, _)] = client.backend.calls._open.values()
        monkeypatch.setattr(inbound, limit, 20_000)

        async def acknowledge_nothing(_):
            pass

        peer.pc.sctp._receive_data_chunk = acknowledge_nothing
        length = 50_000 if limit == "MAX_UNSENT_BYTES" else 3000
        for _ in range(150_000 // length):
            await peer.send(
                "session.update", session={"type": "realtime", "instructions": "a" * length}
            )
        assert await held.ended == "backlog"


@pytest.mark.survival
async def test_a_sideband_cannot_pile_up_events_for_a_client_that_has_not_connected(
    gateway, monkeypatch
):
    monkeypatch.setattr(inbound, "MAX_UNSENT_BYTES", 20_000)
    async with gateway() as client:
        await client.post(CALLS, content=await an_offer(), headers=SDP)
        [(held, _)] = client.backend.calls._open.values()
        with pytest.RaisesGroup(ConnectionClosedOK):
            async with call(client.url, call_id=held.id) as sideband:
                for _ in range(10):
                    await sideband.update(instructions="a" * 10_000)
        assert await held.ended == "backlog"


@pytest.mark.survival
async def test_any_gateway_hangs_up_a_call_and_one_that_stops_lets_its_calls_go_on(
    gateway, redis_server, tmp_path
):
    variables = {"VOXFLEET_REDIS_URL": redis_server.url, "VOXFLEET_DRAIN_S": "4"}
    variables["PYTHONPROFILEIMPORTTIME"] = "1"
    command, environment = [*VOXFLEET, "gateway"], isolated_environment(tmp_path, **variables)
    with contextlib.closing(Process(command, tmp_path / "gateway.log", environment)) as process:
        async with gateway() as other, sdk(other.url) as client:
            url = (await asyncio.to_thread(process.wait_for_output, r" at (http\S+)"))[1]
            assert "aiortc" not in process.output
            async with webrtc_call(url) as ended, webrtc_call(url) as kept:
                assert "aiortc" in process.output
                await client.realtime.calls.hangup(ended.id)
                await ended.closed.wait()
                process.popen.send_signal(signal.SIGTERM)
                count = len(kept.frames)
                await kept.closed.wait()
                assert len(kept.frames) - count > 100
        assert await asyncio.to_thread(process.popen.wait, 60) == 0
        assert re.findall(r"call ended reason=(\w+)", process.output) == ["hangup", "shutdown"]
        assert "Traceback" not in process.output
