"""Checks what a run found."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tests.chaos.compare import Result
from tests.chaos.leftovers import GRACE_S
from tests.chaos.run import Findings, Plan

TAKEOVER_S = 5

_MAX_LISTED = 5


@dataclass(frozen=True)
class Check:
    name: str
    found: str
    passed: bool


def checks(plan: Plan, findings: Findings) -> list[Check]:
    jobs = sum(attempt.request.kind.endswith("job") for attempt in findings.attempts)
    stored = findings.stored_jobs
    lasting = [key for key, seconds in findings.last_keys.items() if seconds > GRACE_S]
    kinds = Counter(key.split(":")[1] for key in findings.last_keys)
    expiring = f"none; expiring within {GRACE_S} s: " + ", ".join(f"{k} {kinds[k]}" for k in kinds)
    unloads = Check("Models unloaded", f"{findings.unloads} times", findings.unloads > 0)
    return [
        _answers(findings),
        Check("Faults", f"{findings.faults} of {plan.faults}", findings.faults == plan.faults),
        _none_of("Unclean ends", findings.failures),
        Check("Jobs stored", f"{stored} for {jobs} sent", stored == jobs),
        *[unloads] * plan.on_demand,
        # On demand, a takeover may include a load.
        _takeovers(findings.takeovers_s, is_enforced=not (plan.is_short or plan.on_demand)),
        _none_of("Keys left when idle", findings.idle_keys),
        _none_of("Keys left after stopping", lasting, expiring if findings.last_keys else "none"),
        _none_of("Processes left", findings.processes),
    ]


def table(checks: Sequence[Check]) -> str:
    rows = (f"| {c.name} | {c.found} | {'ok' if c.passed else 'FAILED'} |\n" for c in checks)
    return "\n| Check | Found | |\n|---|---|---|\n" + "".join(rows)


def _answers(findings: Findings) -> Check:
    results = Counter(attempt.result for attempt in findings.attempts)
    counts = ", ".join(f"{results[result]} {result}" for result in Result)
    sent = len(findings.attempts)
    return Check("Requests", f"{sent}: {counts}", results[Result.RIGHT] == sent)


def _takeovers(seconds: Sequence[float], is_enforced: bool) -> Check:
    name = f"Takeover within {TAKEOVER_S} s" if is_enforced else "Takeover, not enforced"
    if not seconds:
        return Check(name, "no worker was killed", True)
    worst, median = max(seconds), statistics.median(seconds)
    found = f"worst {worst:.2f} s, median {median:.2f} s, of {len(seconds)} tasks"
    return Check(name, found, worst <= TAKEOVER_S or not is_enforced)


def _none_of(name: str, found: Sequence[str], otherwise: str = "none") -> Check:
    named = f"{len(found)}: {'; '.join(found[:_MAX_LISTED])}"
    return Check(name, named if found else otherwise, not found)
