import hashlib
import json
import re

import pytest

from tests.access.raw_clients import head, open_websocket, refusal, sending
from voxfleet_gateway.app import ROUTES
from voxfleet_gateway.storage.records import Record, secrets_store
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError

KEYS = {"app": {"key": ["old-key", "new-key"]}, "batch": "batch-key"}


async def test_every_route_but_the_page_and_the_probes_needs_a_key(gateway):
    routes = [route for module in ROUTES for route in module.router.routes]
    open_to_all = set()
    async with gateway(keys=KEYS) as client:
        for route in routes:
            for method in getattr(route, "methods", ()):
                response = await client.request(method, re.sub("{.*}", "main.js", route.path))
                open_to_all |= {route.path} if response.status_code != 401 else set()
        assert open_to_all == {"/", "/console/{path:path}"}
        for path in ("/healthz", "/readyz", "/metrics", "/openapi.json"):
            assert (await client.get(path)).status_code == 200


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer new-ke", "Bearer new-keys", "Basic new-key", b"Bearer \xe9"]
)
async def test_anything_but_a_key_gets_a_401(gateway, header):
    async with gateway(keys=KEYS) as client:
        response = await client.speak(headers={"authorization": header})
    assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")
    assert response.headers["www-authenticate"] == "Bearer"
    assert "new-ke" not in response.text


async def test_each_of_the_keys_works(gateway):
    async with gateway(keys=KEYS, api_key="the-one\n") as client:
        for key in ("old-key", "new-key", "batch-key", "the-one"):
            assert (await client.speak(key=key)).status_code == 200
        assert (await client.speak(headers={"authorization": "bearer  the-one"})).is_success


async def test_a_key_in_the_url_works_and_is_never_logged(gateway, caplog):
    caplog.set_level("DEBUG", "voxfleet_gateway")
    async with gateway(keys=KEYS | {"odd": "p@ss:w/rd"}) as client:

        async def status(credentials):
            url = str(client.base_url).replace("//", f"//{credentials}@")
            return (await client.get(f"{url}/status")).status_code

        for right in ("any:new-key", ":batch-key", "batch-key:", "x:p%40ss%3Aw%2Frd"):
            assert await status(right) == 200
        for wrong in ("app:new-ke", "new-key:wrong", "app:"):
            assert await status(wrong) == 401
        assert (await client.post("/asr?api_key=new-key")).status_code == 401
    logged = [repr(vars(it)) for it in caplog.records if it.name.startswith("voxfleet")]
    assert any("/status" in line for line in logged)
    assert not any(key in line for line in logged for key in ("new-ke", "batch-key", "ss:w"))


async def test_a_key_is_checked_before_the_body_is_asked_for(gateway):
    request = head(1 << 40, "expect: 100-continue")
    async with gateway(keys=KEYS) as client, sending(client, request) as reader:
        assert await reader.readline() == b"HTTP/1.1 401 Unauthorized\r\n"


async def test_a_socket_needs_a_key_too(gateway):
    def as_browser(key):
        return {"subprotocols": ["realtime", f"openai-insecure-api-key.{key}"]}

    async with gateway(keys=KEYS) as client:
        for options in ({}, {"key": "wrong"}, {"key": "ek_0"}, as_browser("wrong")):
            assert (await refusal(client, **options)).status_code == 401
        for options in ({"key": "new-key"}, as_browser("batch-key")):
            async with open_websocket(client, **options) as socket:
                assert json.loads(await socket.recv())["type"] == "session.created"


async def test_a_client_secret_opens_only_sockets_and_only_while_its_key_lasts(gateway):
    async with gateway(keys={"app": {"key": "app-key", "max_sessions": 1}}) as client:
        client.headers["authorization"] = "Bearer app-key"
        secret = (await client.post("/v1/realtime/client_secrets")).json()["value"]
        assert (await client.speak(key=secret)).status_code == 401
        async with open_websocket(client, secret):
            assert (await refusal(client, "app-key")).status_code == 429
    for settings in ({"keys": {"other": "other-key"}}, {}):
        async with gateway(**settings) as client:
            assert (await refusal(client, secret)).status_code == 401


@pytest.mark.parametrize(
    ("before", "key", "kept", "changed"),
    [
        ({"keys": KEYS}, "old-key", {"keys": {"app": "old-key"}}, {"keys": {"app": "new-key"}}),
        ({"api_key": "one"}, "one", {"api_key": "one", "keys": KEYS}, {"api_key": "two"}),
        ({}, "unused", {}, {"api_key": "one"}),
    ],
)
async def test_a_client_secret_ends_with_its_own_key(gateway, before, key, kept, changed):
    async with gateway(**before) as client:
        headers = {"authorization": f"Bearer {key}"}
        secret = (await client.post("/v1/realtime/client_secrets", headers=headers)).json()["value"]
    async with gateway(**kept) as client, open_websocket(client, secret) as socket:
        assert json.loads(await socket.recv())["type"] == "session.created"
    async with gateway(**changed) as client:
        assert (await refusal(client, secret)).status_code == 401


async def test_a_client_secret_with_no_signature_still_opens(gateway):
    record_id = f"secret_{hashlib.sha256(b'ek_1').hexdigest()[:32]}"
    async with gateway(keys=KEYS) as client:
        fields = {"key": "app", "session": '{"instructions": "Hum."}'}
        records = secrets_store(client.backend.settings, client.backend.volume)
        await records.add(Record(record_id, fields))
        async with open_websocket(client, "ek_1") as socket:
            assert json.loads(await socket.recv())["session"]["instructions"] == "Hum."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("api_key: 31337", "put it in quotes"),
        ("api_key: 'sk 31337'", "no spaces"),
        ("api_key: ''", "no spaces"),
        ("api_key: [sk-31337]", "should be text"),
        ("api_key:", "api_key is empty"),
        ("api_key: ${KEY}", "not expanded"),
        ("keys: {app: {key: sk-31337, max_sessions: 65}}", "above the gateway's max_sessions"),
        ("keys: [sk-31337]", "under a name"),
        ("keys: {app: }", "should be text"),
        ("keys: {app: {key: {a: sk-31337}}}", "should be text"),
        ("keys: {../up: sk-31337}", "a name of"),
        ("keys: {a: sk-31337, b: [other, sk-31337]}", "'a' and 'b' have the same key"),
        ("keys: {app: {key: sk-31337, max_job: 1}}", "did you mean 'max_jobs'"),
    ],
)
def test_an_error_in_the_keys_is_explained_without_showing_one(tmp_path, text, message):
    (path := tmp_path / "fleet.yaml").write_text("models: {a: {source: a/b}}\n" + text)
    with pytest.raises(SetupError, match=message) as caught:
        load_settings(config=path)
    assert "31337" not in caught.value.message.replace(str(path), "")


def test_keys_come_from_variables_as_they_are_written(monkeypatch):
    monkeypatch.setenv("VOXFLEET_API_KEY", "007")
    monkeypatch.setenv("VOXFLEET_KEYS__APP__KEY", "12e3")
    monkeypatch.setenv("VOXFLEET_KEYS__APP__MAX_JOBS", "3")
    monkeypatch.setenv("VOXFLEET_KEYS__BATCH", "sk-batch")
    settings = load_settings()
    names = {key.get_secret_value(): name for key, name in settings.key_names().items()}
    assert names == {"007": "default", "12e3": "app", "sk-batch": "batch"}
    assert [settings.for_key(name).max_jobs for name in ("app", "batch")] == [3, 1000]
