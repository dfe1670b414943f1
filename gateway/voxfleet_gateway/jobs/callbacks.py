"""Delivers a Standard Webhooks event to a job's `callback_url` once the job has ended.

`callback.json` is stored with the job, so no way of ending one can forget its delivery. A gateway
claims an attempt by recording it, under the job's lock, with a due time past its own timeout. So
other gateways stay away, and if this one dies they retry. Delivery is at least once.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import SecretStr
from pydantic_core import to_json
from standardwebhooks import Webhook

from voxfleet_gateway.jobs.job import Job
from voxfleet_gateway.jobs.outbound import check_url, host_of, open_url
from voxfleet_gateway.jobs.records import Callback, CallbackStatus
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.views import view
from voxfleet_gateway.limits import ConcurrencyLimiter
from voxfleet_gateway.storage.index import Position
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import OutboundError, VoxfleetError
from voxfleet_shared.outbound import signing_key
from voxfleet_shared.telemetry.context import RequestContext

log = logging.getLogger(__name__)

_PARAM = "callback_url"
_AT_ONCE = 16
_TIMEOUT_S = 15.0
_FIRST_DELAY_S, _MAX_DELAY_S = 2.0, 3600.0
_MAX_ATTEMPTS = 35
"""The last comes about a day after the first."""
_GONE = 410
_INTERRUPTED = "The gateway stopped during the last attempt."


def new_callback(url: SecretStr, settings: Settings) -> Callback:
    host = host_of(check_url(url.get_secret_value(), settings.outbound_hosts, _PARAM))
    _signer(settings)
    return Callback(id=f"evt_{secrets.token_hex(16)}", host=host, url=url.get_secret_value())


@dataclass(frozen=True)
class Undelivered:
    position: Position
    backend: JobBackend
    """Scoped to the job's API key."""


class CallbackSender:
    def __init__(self) -> None:
        self._limiter = ConcurrencyLimiter(_AT_ONCE)
        self._sending: dict[Position, asyncio.Task[None]] = {}
        self._due_at: dict[Position, float] = {}
        """As last read, so that waiting deliveries cost no disk access."""

    def schedule(self, undelivered: Iterable[Undelivered]) -> None:
        earlier, self._due_at, now = self._due_at, {}, time.time()
        for each in undelivered:
            self._due_at[each.position] = due_at = earlier.get(each.position, 0)
            key, is_due = each.backend.key, due_at <= now and each.position not in self._sending
            if is_due and self._limiter.can_acquire(key):
                slot = contextlib.ExitStack()
                slot.enter_context(self._limiter.acquire(key))
                slot.callback(self._sending.pop, each.position)
                with RequestContext(each.position[1], key).running():
                    self._sending[each.position] = asyncio.create_task(self._run(each, slot))

    async def aclose(self) -> None:
        await cancel_all(self._sending.values())

    async def _run(self, undelivered: Undelivered, slot: contextlib.ExitStack) -> None:
        backend, job_id = undelivered.backend, undelivered.position[1]
        with slot:
            try:
                due_at = await _attempt(backend, await asyncio.to_thread(backend.jobs.find, job_id))
            except Exception as error:
                due_at = time.time() + _TIMEOUT_S
                is_expected = isinstance(error, VoxfleetError | OSError)
                cause = error if is_expected else type(error).__name__
                log.warning("the callback of %s waits: %s", job_id, cause, exc_info=not is_expected)
            self._due_at[undelivered.position] = max(due_at, time.time() + _FIRST_DELAY_S / 2)
        backend.jobs.changed.set()  # Others may be waiting for this slot.


async def _attempt(backend: JobBackend, job: Job) -> float:
    """Send the event if it is due, and return when to look at it again."""
    claim, is_ours = await asyncio.to_thread(_claim, job)
    if is_ours:
        status, error = await _send(backend, job, claim)
        if status is CallbackStatus.PENDING and claim.attempts >= _MAX_ATTEMPTS:
            status = CallbackStatus.FAILED
        if error:
            log.warning("attempt %d at the callback of %s: %s", claim.attempts, job.id, error)
        claim = await asyncio.to_thread(_record, job, claim, status, error)
    if claim.status is not CallbackStatus.PENDING:
        await asyncio.to_thread(backend.jobs.mark_changed, job)
    return claim.due_at


def _claim(job: Job) -> tuple[Callback, bool]:
    with job.locked():
        if not (callback := job.callback()):
            raise OutboundError("The job has no callback.")
        is_due = callback.status is CallbackStatus.PENDING and callback.due_at <= time.time()
        if not (is_due and job.outcome()):
            return callback, False
        if callback.attempts >= _MAX_ATTEMPTS:
            job.save_callback(callback := _after(callback, CallbackStatus.FAILED, _INTERRUPTED))
            return callback, False
        due_at = time.time() + _TIMEOUT_S + _delay_s(callback.attempts + 1)
        claim = callback.model_copy(update={"attempts": callback.attempts + 1, "due_at": due_at})
        job.save_callback(claim)
        return claim, True


def _record(job: Job, claim: Callback, status: CallbackStatus, error: str | None) -> Callback:
    """If this gateway was frozen past its claim, only a success still counts."""
    with job.locked():
        current = job.callback() or claim
        if current == claim or (current.id == claim.id and status is CallbackStatus.DELIVERED):
            job.save_callback(current := _after(current, status, error))
        return current


def _after(callback: Callback, status: CallbackStatus, error: str | None) -> Callback:
    is_pending = status is CallbackStatus.PENDING
    rest = {"due_at": time.time() + _delay_s(callback.attempts)} if is_pending else {"url": ""}
    return callback.model_copy(update={"status": status, "error": error, **rest})


def _delay_s(attempts: int) -> float:
    return min(_FIRST_DELAY_S * 2.0 ** (attempts - 1), _MAX_DELAY_S)


async def _send(
    backend: JobBackend, job: Job, claim: Callback
) -> tuple[CallbackStatus, str | None]:
    body = await asyncio.to_thread(_event, backend, job, claim.id)
    settings, now = backend.settings, datetime.now(UTC)
    try:
        headers = {
            "content-type": "application/json",
            "webhook-id": claim.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": _signer(settings).sign(claim.id, now, body),
        }
        request = open_url(claim.url, settings.outbound_hosts, _PARAM, body, headers)
        async with asyncio.timeout(_TIMEOUT_S), request as response:
            if response.is_success:
                return CallbackStatus.DELIVERED, None
            status = CallbackStatus.FAILED if response.status_code == _GONE else claim.status
            return status, f"{claim.host} answered with status {response.status_code}."
    except TimeoutError:
        return claim.status, f"{claim.host} did not answer within {_TIMEOUT_S:g} s."
    except OutboundError as error:  # Even a refused host is retried: the setting may be corrected.
        return claim.status, error.message


def _event(backend: JobBackend, job: Job, event_id: str) -> bytes:
    """In the shape of OpenAI's events, so that the SDK's `unwrap` reads it."""
    shown = view(backend, job.folder)
    data = {name: value for name, value in shown.items() if name != "callback"}
    kind, at = f"job.{shown['status']}", shown["finished_at"]
    return to_json(
        {"id": event_id, "object": "event", "type": kind, "created_at": at, "data": data}
    )


def _signer(settings: Settings) -> Webhook:
    if not settings.webhook_secret:
        message = f"{_PARAM} needs the setting webhook_secret, to sign deliveries with."
        raise OutboundError(message, param=_PARAM, code="unsupported_parameter")
    return Webhook(signing_key(settings.webhook_secret))
