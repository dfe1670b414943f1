"""Webhook deliveries, from real runners to a server on loopback."""

import asyncio
import contextlib
import json
import time

import openai
import pytest
from pydantic import SecretStr

from tests.support.stubs import until
from voxfleet_gateway.jobs import callbacks
from voxfleet_gateway.jobs.records import JobHeader, JobMessage, JobStatus, StoredRequest
from voxfleet_gateway.jobs.runner import JobRunner
from voxfleet_gateway.jobs.store import JobBackend, make_job_id
from voxfleet_gateway.jobs.views import view
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import Settings

SECRET = "whsec_c2lnbmluZyBrZXkgZm9yIHRlc3Rz"
OK, BUSY = (204, {}, b""), (503, {}, b"")
SDK = openai.OpenAI(api_key="unused")


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    """Makes one more backend on the same data directory."""
    monkeypatch.setattr(callbacks, "_FIRST_DELAY_S", 0.01)

    def make(**changes):
        own = {"outbound_hosts": ["127.0.0.1"], "webhook_secret": SECRET} | changes
        return JobBackend(Settings(redis_url=f"unix://{tmp_path}/none", data_dir=tmp_path, **own))

    return make


@contextlib.asynccontextmanager
async def running(*backends):
    runners = [JobRunner(each) for each in backends]
    for runner in runners:
        runner._tick_s = 0.01
    async with background_tasks(*(runner.run() for runner in runners)):
        yield


def add(backend, url, status=JobStatus.CANCELLED):
    fields = {"kind": "speech", "model": "absent", "name": "Hi.", "metadata": {"größe": [1]}}
    header = JobHeader(format=1, created_at=time.time(), has_callback=True, **fields)
    callback = callbacks.new_callback(SecretStr(url), backend.settings)
    job = backend.jobs.add(make_job_id(None), header, StoredRequest(fields={}), None, callback)
    if status:
        error = JobMessage(code="task_failed", message="No.") if status == "failed" else None
        job.end_early(status, error)
    return job


async def settled(backend, job):
    await until(lambda: job.callback().status != "pending")
    return view(backend, job.folder)["callback"]


@pytest.mark.parametrize(
    ("secret", "status"),
    [(SECRET, "completed"), ("plain-text", "failed"), (SECRET[6:], "cancelled")],
)
async def test_the_sdk_verifies_the_event_of_any_ending(gateway, web, secret, status):
    backend, web.replies["/hook"] = gateway(webhook_secret=secret), [OK]
    job = add(backend, f"{web.url}/hook", JobStatus(status))
    async with running(backend):
        shown = await settled(backend, job)
    [sent], sdk = web.received, SDK.webhooks
    sdk.verify_signature(sent.body, sent.headers, secret=secret)
    with pytest.raises(openai.InvalidWebhookSignatureError):
        sdk.verify_signature(sent.body, sent.headers, secret="another")
    event = json.loads(sent.body)
    assert (event["type"], event["id"]) == (f"job.{status}", sent.headers["webhook-id"])
    assert (event["data"]["id"], event["data"]["metadata"]) == (job.id, {"größe": [1]})
    assert (shown["status"], shown["attempts"], shown["id"]) == ("delivered", 1, event["id"])


async def test_several_gateways_send_each_attempt_once_and_only_after_the_end(gateway, web):
    backends = [gateway() for _ in range(3)]
    web.replies = {f"/{n}": [BUSY, OK] for n in range(4)}
    jobs = [add(backends[0], f"{web.url}/{n}", None) for n in range(4)]
    async with running(*backends):
        await asyncio.sleep(0.05)
        assert not web.received
        for job in jobs:
            job.cancel()
        assert [(await settled(backends[1], job))["attempts"] for job in jobs] == [2] * 4
        await until(lambda: not any(each.jobs.undelivered() for each in backends))
    ids = sorted(each.headers["webhook-id"] for each in web.received)
    assert ids == sorted(job.callback().id for job in jobs * 2)


async def test_an_attempt_that_a_restart_cuts_off_is_repeated(gateway, web, monkeypatch):
    web.replies["/hook"], first = [None, OK], gateway(jobs={"retention_s": 0.001})
    job = add(first, f"{web.url}/hook")
    async with running(first):
        await until(lambda: web.received)
    event_id = job.callback().id
    first.jobs.sweep()  # A job does not expire before its delivery.
    assert [at[1] for at in first.jobs.newest([JobStatus.CANCELLED], None)] == [job.id]
    assert view(first, job.folder)["callback"]["next_attempt_at"] > time.time() + 5
    job.save_callback(job.callback().model_copy(update={"due_at": time.time()}))
    async with running(second := gateway()):
        assert (await settled(second, job))["status"] == "delivered"
        await until(lambda: first.jobs.sweep() or not job.folder.exists())
    assert [each.headers["webhook-id"] for each in web.received] == [event_id] * 2


async def test_failures_end_and_show_no_credentials(gateway, web, monkeypatch, caplog):
    monkeypatch.setattr(callbacks, "_MAX_ATTEMPTS", 2)
    caplog.set_level("INFO")
    backend = gateway()
    web.replies = {
        "/busy": [BUSY],
        "/gone": [(410, {}, b"")],
        "/away": [(307, {"location": f"{web.other_name}/unlisted?hush"}, b"")],
        "/moved": [(308, {"location": f"{web.url}/hook"}, b"")],
        "/hook": [OK],
    }
    paths = ("busy", "gone", "away", "moved")
    jobs = [add(backend, f"http://ann:hush@{web.host}/{path}?token=hush") for path in paths]
    async with running(backend):
        shown = [await settled(backend, job) for job in jobs]
    states = [(it["status"], it["attempts"]) for it in shown]
    assert states == [("failed", 2), ("failed", 1), ("failed", 2), ("delivered", 1)]
    assert "503" in shown[0]["error"]
    assert "'localhost', which is not in the setting outbound_hosts" in shown[2]["error"]
    assert {(it.method, it.headers["authorization"]) for it in web.received} == {
        ("POST", "Basic YW5uOmh1c2g=")
    }
    assert not any("unlisted" in it.path for it in web.received)
    stored = [path.read_text() for job in jobs for path in job.folder.rglob("*.json")]
    assert "hush" not in f"{shown} {caplog.text} {stored}"


async def test_each_attempt_reads_the_settings_again(gateway, web):
    backend, web.replies["/hook"] = gateway(), [OK]
    job, allowing = add(backend, f"{web.url}/hook"), backend.settings
    backend.settings = allowing.model_copy(update={"outbound_hosts": []})
    async with running(backend):
        await until(lambda: job.callback().error)
        assert not web.received
        backend.settings = allowing
        assert (await settled(backend, job))["error"] is None
