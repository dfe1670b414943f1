"""The chaos run fails when it should."""

import base64
import dataclasses
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest

from tests.chaos import report
from tests.chaos.clients import Attempt, Behaviour
from tests.chaos.compare import Result
from tests.chaos.exchanges import wrong_chunks
from tests.chaos.models import ON_VLLM, STAGES
from tests.chaos.requests import Request
from tests.chaos.run import Findings, Plan
from tests.chaos.schedule import KINDS, NEEDS_VLLM, ROUNDS, schedule
from voxfleet_shared.messages import Role

TEXT = [b"The", b" river", b" is", b" too", b" wide", b"."]
SOUND = [np.random.default_rng(seed).bytes(4800) for seed in range(6)]
USUAL = tuple(kind for kind in KINDS if kind != NEEDS_VLLM)
PLAN = Plan(0, 1, 1, USUAL, tuple(STAGES), "transformers", is_short=False)


async def attempted(baseline, sent, behaviour=Behaviour.READS):
    async def exchange(gateway):
        for chunk in sent:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    attempt = Attempt(Request("speech", exchange, b"".join(baseline)), behaviour)
    await attempt.run(SimpleNamespace(replica=SimpleNamespace(name="gateway")))
    return attempt


def failures(plan=PLAN, **found):
    checks = report.checks(plan, Findings(**{"faults": 1} | found))
    return [check.name for check in checks if not check.passed]


@pytest.mark.parametrize("baseline", [TEXT, SOUND], ids=["text", "sound"])
async def test_any_chunk_that_is_repeated_or_skipped_is_caught(baseline):
    assert (await attempted(baseline, baseline)).result is Result.RIGHT
    for at in range(len(baseline)):
        assert (
            await attempted(baseline, baseline[: at + 1] + baseline[at:])
        ).result is Result.REPEATED
        assert (
            await attempted(baseline, baseline[:at] + baseline[at + 1 :])
        ).result is Result.SKIPPED


async def test_so_are_chunks_out_of_order_and_a_stream_that_breaks():
    assert (await attempted(SOUND, [SOUND[1], SOUND[0], *SOUND[2:]])).result is Result.CHANGED
    broken = await attempted(TEXT, [*TEXT[:2], ConnectionResetError()])
    assert broken.result is Result.LOST
    assert failures(attempts=[broken]) == ["Requests"]


async def test_a_client_that_leaves_must_have_got_the_beginning():
    assert (await attempted(TEXT, TEXT, Behaviour.LEAVES)).result is Result.RIGHT
    assert (await attempted(TEXT, TEXT[1:], Behaviour.LEAVES)).result is not Result.RIGHT


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        (["Come in now.", *SOUND[:3]], None),
        (["Come in", *SOUND[3:5], " now.", SOUND[5]], None),
        (["Come in", *SOUND[3:5], " now.", SOUND[5], SOUND[5]], "repeated"),
        (["Come in", *SOUND[3:5], " now."], "skipped"),
        (["Come in", SOUND[5], " now.", *SOUND[3:5]], "changed"),
        ([SOUND[0], "Come in now.", *SOUND[:3]], "repeated"),
    ],
)
def test_a_spoken_answer_may_be_cut_anywhere_but_each_chunk_must_have_its_sound(steps, fault):
    sounds = {"Come in now.": b"".join(SOUND[:3]), "Come in": SOUND[3] + SOUND[4], "now.": SOUND[5]}
    events = [
        {"type": "response.output_audio_transcript.delta", "delta": step}
        if isinstance(step, str)
        else {"type": "response.output_audio.delta", "delta": base64.b64encode(step)}
        for step in steps
    ]
    details = wrong_chunks(events, sounds)
    assert f"<{fault} sound" in details if fault else not details


@pytest.mark.parametrize(
    ("found", "failure"),
    [
        ({"faults": 0}, "Faults"),
        ({"failures": ["encoder-1 stopped with 1"]}, "Unclean ends"),
        ({"stored_jobs": 1}, "Jobs stored"),
        ({"takeovers_s": [3, 3, 5.1]}, "Takeover within 5 s"),
        ({"idle_keys": ["voxfleet:task:1"]}, "Keys left when idle"),
        ({"last_keys": {"voxfleet:replies:1": 590}}, "Keys left after stopping"),
        ({"processes": ["python 7"]}, "Processes left"),
    ],
)
def test_each_finding_fails_its_check(found, failure):
    assert failures(**found) == [failure]


def test_the_short_run_only_reports_a_slow_takeover():
    assert not failures(dataclasses.replace(PLAN, is_short=True), takeovers_s=[9])


def drawn(rounds, seed, stages=STAGES, kinds=USUAL):
    return schedule(kinds, list(stages), rounds * len(kinds), random.Random(seed))


def targeted(faults):
    return {stage for kind, stage in faults if kind.startswith("worker-")}


def test_a_seed_repeats_a_schedule_that_never_aims_a_fault_twice_at_a_stage():
    faults = drawn(ROUNDS, seed=1)
    assert faults == drawn(ROUNDS, seed=1) != drawn(ROUNDS, seed=2)
    assert len(set(faults)) == len(faults)


@pytest.mark.parametrize("seed", range(5))
def test_a_full_run_strikes_every_stage_and_a_short_one_every_role(seed):
    assert targeted(drawn(ROUNDS, seed)) == set(STAGES)
    assert {stage.role for stage in targeted(drawn(1, seed))} == set(Role)
    assert len(set(drawn(2, seed, ON_VLLM, list(KINDS)))) == len(ON_VLLM) * len(KINDS)


@pytest.mark.parametrize("count", [12, 30, 37])
def test_every_other_fault_follows_the_last_restart_of_redis(count):
    kinds = [kind for kind, _ in schedule(USUAL, list(STAGES), count, random.Random(count))]
    after = itertools.takewhile("redis-restarted".__ne__, reversed(kinds))
    assert len(kinds) == count
    assert set(after) == set(USUAL) - {"redis-restarted"}
