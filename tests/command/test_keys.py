"""The client commands and a fleet that asks for keys."""

import asyncio
import http.server
import json
import threading
from urllib.parse import urlsplit

import httpx2
import pytest
from pydantic import SecretStr

from tests.support.audio import SENTENCE, speak, upload, words
from tests.support.commands import one_line
from tests.support.processes import serve
from voxfleet.client import FleetClient
from voxfleet.fleets import find_fleet, private_fleet
from voxfleet_shared.config import Settings

pytestmark = pytest.mark.commands

KEY, APP_KEY, SINGLE_KEY = "sesame-default", "sesame-app", "sesame-single"
CONFIG = {
    "models": {
        "asr": {"source": "openai/whisper-tiny", "threads": 1},
        "voice": {"source": "rhasspy/piper-voices", "threads": 1},
    },
    "api_key": KEY,
    "keys": {"app": {"key": APP_KEY}, "single": {"key": SINGLE_KEY, "max_requests": 1}},
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("keys"), CONFIG) as running:
        running.sdk.api_key = KEY
        yield running


def test_the_key_comes_from_a_flag_a_variable_or_the_config(voxfleet, fleet):
    data = "--data-dir", fleet.folder / "data"
    spoken = voxfleet(
        "speak", SENTENCE, "-o", "said.wav", *data, "--api-key", APP_KEY, VOXFLEET_API_KEY="wrong"
    )
    assert spoken.stderr == "wrote said.wav\n"
    transcribed = voxfleet("transcribe", "speech.wav", "--url", fleet.url, VOXFLEET_API_KEY=APP_KEY)
    assert words(transcribed.stdout) == words(SENTENCE)
    port = str(urlsplit(fleet.url).port)
    status = voxfleet("status", "--json", "-c", fleet.folder / "fleet.yaml", VOXFLEET_PORT=port)
    assert json.loads(status.stdout)["url"] == fleet.url
    assert {"id": "asr", "load": "at-start", "state": "loaded"} in json.loads(status.stdout)[
        "models"
    ]
    assert "sesame" not in transcribed.stderr + status.stdout + status.stderr


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["transcribe", "speech.wav"], "needs an API key; give it with --api-key"),
        (["speak", "Hello.", "--api-key", "sesame-stale"], "refused the API key; check --api-key"),
        (["status", "--api-key", "sesame\nseed"], "api_key: should be ASCII"),
    ],
)
def test_a_missing_or_wrong_key_is_one_line(voxfleet, fleet, arguments, advice):
    line = one_line(voxfleet(*arguments, VOXFLEET_PORT=str(urlsplit(fleet.url).port)))
    assert advice in line
    assert "sesame" not in line


async def test_a_rate_limited_upload_is_retried_in_full(fleet, tmp_path, capsys):
    (path := tmp_path / "speech.wav").write_bytes(upload(speak())[1])

    async def transcribe(client):
        with path.open("rb") as file:
            form = {"data": {"model": "asr", "response_format": "text"}, "files": {"file": file}}
            return words((await client.post("/v1/audio/transcriptions", **form)).text)

    async with FleetClient(fleet.url, SecretStr(SINGLE_KEY)) as client:
        transcribed = await asyncio.gather(*(transcribe(client) for _ in range(3)))
    assert transcribed == [words(SENTENCE)] * 3
    assert capsys.readouterr().err.count("Waiting for the fleet: This key may have 1") == 1


async def test_retry_after_is_honoured_up_to_a_deadline(monkeypatch):
    delays, waits = iter(["7", "soon", "86400"]), []

    async def refuse(_, request, **options):
        return httpx2.Response(429, headers={"retry-after": next(delays)}, request=request)

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(httpx2.AsyncClient, "send", refuse)
    monkeypatch.setattr(asyncio, "sleep", sleep)
    async with FleetClient("http://127.0.0.1") as client:
        assert (await client.get("/v1/fleet")).status_code == 429
    assert waits == [7, 1]


async def test_a_private_fleet_has_the_default_keys_data_behind_a_key_of_its_own(
    fleet, monkeypatch
):
    produced = fleet.sdk.audio.voice_consents.create(
        name="Mine", language="en-US", recording=upload(speak())
    )
    monkeypatch.setenv("VOXFLEET_KEYS__OTHER__KEY", "sesame-other")
    settings = Settings(**CONFIG | {"api_key": APP_KEY}, data_dir=fleet.folder / "data")
    async with private_fleet(settings, {"voice": settings.models["voice"]}).client() as client:
        listed = (await client.get("/v1/audio/voice_consents")).json()["data"]
        assert [each["id"] for each in listed] == [produced.id]
        async with FleetClient(str(client.base_url)) as stranger:
            assert (await stranger.get("/v1/audio/voice_consents")).status_code == 401


async def test_another_server_on_the_port_is_not_sent_the_key(tmp_path):
    seen = []

    class OtherServer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(f"{self.path} {self.headers}")
            self.send_response(401)
            self.end_headers()
            self.wfile.write(b'{"error": {"code": "invalid_api_key", "message": "A key, please."}}')

    with http.server.HTTPServer(("127.0.0.1", 0), OtherServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = Settings(api_key=KEY, port=server.server_port, data_dir=tmp_path)
        found = await find_fleet(None, settings)
        server.shutdown()
    assert found is None
    assert seen
    assert KEY not in "".join(seen)
