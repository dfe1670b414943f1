import asyncio
import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response

from tests.access.raw_clients import head, open_websocket, sending
from tests.support.stub_gateway import SPEECH
from tests.support.stubs import until
from voxfleet_gateway import limits
from voxfleet_gateway.jobs.runner import JobRunner
from voxfleet_gateway.limits import ConcurrencyLimiter
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import RateLimitError

KEYS = {"heavy": "heavy", "light": "light"}
CLOSE = {"connection": "close"}


def assert_refused(response, limit):
    assert (response.status_code, f"({limit})" in response.text) == (429, True)
    assert int(response.headers["retry-after"]) >= 1


async def test_the_excess_is_refused_unread_and_what_was_accepted_finishes(gateway, vocoder):
    async with gateway(max_requests=3) as client:
        accepted = [client.speak("Wait.") for _ in range(3)]
        await until(lambda: len(vocoder.texts) == 3)
        assert_refused(await client.speak(), "max_requests")
        async with sending(client, head(100)) as reader:
            assert b" 429 " in await reader.readline()
        assert (await client.get("/v1/fleet")).is_success
        vocoder.go.set()
        assert all(each.is_success for each in await asyncio.gather(*accepted))
        assert (await client.speak()).is_success


async def test_a_slot_is_free_once_the_reply_is_complete_however_slow_the_clean_up(
    gateway, monkeypatch
):
    send_reply, cleaned_up = Response.__call__, asyncio.Event()

    async def lingering(*arguments):
        await send_reply(*arguments)
        await cleaned_up.wait()

    monkeypatch.setattr(Response, "__call__", lingering)
    async with gateway(max_requests=1) as client:
        asking = {"json": SPEECH | {"input": "Hi.", "background": True}, "headers": CLOSE}
        replies = [await client.post("/v1/audio/speech", **asking) for _ in range(2)]
        cleaned_up.set()
    assert [each.status_code for each in replies] == [202, 202]


async def test_a_caller_that_fills_the_gateway_keeps_no_other_out(gateway, vocoder):
    async with gateway(max_requests=4, keys=KEYS) as client:
        held = [client.speak("Wait.", "heavy") for _ in range(4)]
        await until(lambda: len(vocoder.texts) == 4)
        assert_refused(await client.speak(key="heavy"), "max_requests")
        assert (await client.speak(key="light")).is_success
        vocoder.go.set()
        await asyncio.gather(*held)


@given(st.integers(1, 8), st.lists(st.sampled_from("abcdefghijklmnopq"), max_size=60))
def test_slots_are_bounded_and_one_caller_never_has_the_last(count, callers):
    limiter = ConcurrencyLimiter(count)
    with contextlib.ExitStack() as stack:
        for caller in filter(limiter.can_acquire, callers):
            stack.enter_context(limiter.acquire(caller))
            assert limiter.held.total() <= 2 * count
            assert limiter.held[caller] <= count
            assert len(limiter.held) > 1 or limiter.can_acquire("new")
    assert not limiter.held


async def test_a_keys_limits_are_its_own(gateway, vocoder):
    limits = {"max_requests": 1, "max_upload_mb": 1, "max_jobs": 1, "requests_per_minute": 4}
    async with gateway(keys=KEYS | {"light": {"key": "light", **limits}}) as client:
        held = client.speak("Wait.", "light")
        await until(lambda: vocoder.texts)
        assert_refused(await client.speak(key="light"), "max_requests")
        vocoder.go.set()
        await held
        statuses = {}
        for key in KEYS:
            asked = ({"padding": "x" * (2 << 20)}, {"background": True}, {"background": True}, {})
            responses = [await client.speak(key=key, **fields) for fields in asked]
            statuses[key] = [each.status_code for each in responses]
    assert statuses == {"heavy": [200, 202, 202, 200], "light": [413, 202, 429, 429]}
    assert_refused(responses[2], "max_jobs")
    assert_refused(responses[3], "requests_per_minute")


@pytest.mark.parametrize("per_minute", [1, 7, 600])
def test_a_caller_that_waits_as_long_as_it_is_told_gets_in(monkeypatch, per_minute):
    def enter():
        with limiter.admit("requests", "me", settings):
            pass

    settings = Settings(requests_per_minute=per_minute)
    limiter, now = limits.RateLimiter(settings), 0
    monkeypatch.setattr(limits.time, "monotonic_ns", lambda: now)
    for _ in range(per_minute):
        enter()
    with pytest.raises(RateLimitError) as caught:
        enter()
    now += caught.value.retry_after_s * 10**9
    enter()


async def test_a_keys_job_starts_although_anothers_fill_the_gateway(gateway, vocoder):
    async with (
        gateway(keys=KEYS, jobs={"at_once": 2}) as client,
        background_tasks(JobRunner(client.backend).run()),
    ):
        for _ in range(4):
            await client.speak("Wait.", "heavy", background=True)
        await until(lambda: len(vocoder.texts) == 2)
        job = (await client.speak(key="light", background=True)).json()
        await until(client.backend.by_key["light"].jobs.find(job["id"]).outcome)
        assert vocoder.texts == ["wait.", "wait.", "hello."]
        vocoder.go.set()


async def test_a_browser_is_told_why_its_call_is_refused(gateway):
    async with (
        gateway(max_sessions=0) as client,
        open_websocket(client, origin=str(client.base_url)) as socket,
    ):
        assert "max_sessions" in json.loads(await socket.recv())["error"]["message"]
        await socket.wait_closed()
        assert socket.close_code == 1013


async def test_large_bodies_share_a_budget_that_small_ones_do_not_need(gateway, vocoder):
    large = {"padding": "x" * (2 << 20)}
    async with gateway(max_json_mb=2, keys=KEYS) as client:
        held = [client.speak("Wait.", "heavy", **large) for _ in range(4)]
        await until(lambda: len(vocoder.texts) == 4)
        assert_refused(await client.speak(key="heavy", **large), "max_json_mb")
        assert (await client.speak(key="heavy")).is_success
        assert (await client.speak(key="light", **large)).is_success
        vocoder.go.set()
        await asyncio.gather(*held)
        assert (await client.speak(key="heavy", **large)).is_success


async def test_json_cannot_borrow_an_uploads_limit(gateway):
    paths = [
        "audio/speech",
        "audio/speech/normalize",
        "chat/completions",
        "realtime/client_secrets",
        "audio/voice_consents/x",
    ]
    labelled = {"content": "{}", "headers": {"content-type": "multipart/form-data"}}
    async with gateway() as client:
        responses = [await client.post(f"/v1/{path}", **labelled) for path in paths]
        responses.append(await client.post("/console/subtitles", **labelled))
        responses.append(await client.patch("/v1/jobs/x", **labelled))
    assert all("takes JSON" in each.text for each in responses)


@pytest.mark.parametrize("path", ["speech", "transcriptions"])
async def test_json_may_hold_a_million_values(gateway, path):
    async with gateway() as client:
        response = await client.post(f"/v1/audio/{path}", json={"extra": [0] * 1_000_000})
    assert (response.status_code, "1,000,000 values" in response.text) == (400, True)


@pytest.mark.parametrize(("depth", "status"), [(64, 200), (65, 400), (100_000, 400)])
async def test_json_may_nest_64_deep(gateway, depth, status):
    body = json.dumps(SPEECH | {"input": "Hi.", "extra": "*"})
    nested = "[" * (depth - 1) + "]" * (depth - 1)
    async with gateway() as client:
        response = await client.post("/v1/audio/speech", content=body.replace('"*"', nested))
    assert response.status_code == status
