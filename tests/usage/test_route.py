"""GET /v1/usage, on a real gateway with a stub vocoder."""

import asyncio
from datetime import UTC, datetime

import pytest
from starlette.testclient import TestClient

from tests.support.stub_gateway import FAST, FINE, SPEECH, tts_gateway
from tests.support.usage import by_model
from tests.tts.test_defaults import ToneVocoder
from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.storage.usage import Usage
from voxfleet_shared.config import Settings

KEYS = {name: {"key": name * 8} for name in ("anna", "bert")}
TEXT = 'It costs $5. <break time="1s"/> Thank you. '


def bearer(name):
    return {"authorization": f"Bearer {name * 8}"}


async def test_speech_counts_for_its_key_under_the_served_models(bus, redis_server, tmp_path):
    cards = {"fast": FAST, "fine": FINE}
    settings = {"models": {name: {"source": name} for name in cards}, "keys": KEYS}
    settings |= {"redis_url": redis_server.url, "data_dir": tmp_path}
    async with tts_gateway(bus, ToneVocoder(), cards, **settings) as client:

        async def speak(name, text, **fields):
            body = SPEECH | {"input": text} | fields
            return await client.post("/v1/audio/speech", json=body, headers=bearer(name))

        sizes = [len((await speak("anna", TEXT, stream=it)).content) for it in (True, False)]
        assert (await speak("anna", TEXT, voice="nobody")).is_error
        mixed = "Good morning to you. Доброе утро, дорогие друзья."
        size = len((await speak("bert", mixed, model="tts-1-hd", stream=False)).content)
        anna, bert = [by_model(await client.get("/v1/usage", headers=bearer(it))) for it in KEYS]
        assert (await client.get("/v1/usage")).status_code == 401
    seconds = pytest.approx(sum(sizes) / 48_000, abs=0.002)
    assert anna == {"fast": {"requests": 2, "audio_seconds": seconds, "characters": 2 * len(TEXT)}}
    assert bert["fine"]["characters"] == pytest.approx(mixed.index("Д"), abs=1)
    both = bert["fine"] + bert["fast"]
    assert both["characters"] == len(mixed)
    assert both["audio_seconds"] == pytest.approx(size / 48_000, abs=0.002)


async def test_a_stream_that_is_cut_short_counts_what_was_made(bus, redis_server, tmp_path):
    text = "This is one of many sentences. " * 3000
    async with tts_gateway(
        bus, ToneVocoder(), redis_url=redis_server.url, data_dir=tmp_path
    ) as client:
        async with client.stream("POST", "/v1/audio/speech", json=SPEECH | {"input": text}) as it:
            assert it.is_success
        async with asyncio.timeout(60):
            while not (used := by_model(await client.get("/v1/usage"))):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
    assert used["model"]["requests"] == 1
    assert 0 < used["model"]["characters"] < len(text) / 2


async def test_the_range_of_dates(tmp_path):
    backend = JobBackend(Settings(redis_url=f"unix://{tmp_path}/absent", data_dir=tmp_path))
    for day in (3, 1, 2):
        noon = datetime(2024, 1, day, 12, tzinfo=UTC).timestamp()
        await backend.usage.record_job("job", noon, {"chat": Usage(requests=1, input_tokens=day)})
    http = TestClient(create_app(backend))

    def get(query):
        reply = http.get(f"/v1/usage?{query}").json()
        return reply["error"]["message"] if "error" in reply else reply["data"]

    [row] = get("start_date=2024-01-02&end_date=2024-01-02")
    zeros = dict.fromkeys(("audio_seconds", "characters", "output_tokens"), 0)
    assert row == {"date": "2024-01-02", "model": "chat", "requests": 1, "input_tokens": 2} | zeros
    assert [row["input_tokens"] for row in get("end_date=2025-01-01")] == [2, 3]
    assert get("") == get("end_date=0001-01-01") == get("start_date=9999-12-31") == []
    assert "366 days, not 367" in get("start_date=2024-01-01&end_date=2025-01-01")
    assert "after end_date" in get("start_date=2024-01-02&end_date=2024-01-01")
    for bad in ("1704067200", "01/02/2024", "2024-02-30"):
        assert "start_date" in get(f"start_date={bad}")
    assert "key" in get("key=anna")
