import argparse
import asyncio
import importlib.util
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos import report
from tests.chaos.models import ON_VLLM, STAGES, TINY, served_stages
from tests.chaos.run import Plan, run
from tests.chaos.schedule import KINDS, NEEDS_ON_DEMAND, NEEDS_VLLM, ROUNDS
from tests.support import reference

_STAGES = {f"{stage.model}:{stage.role}": stage for stage in STAGES}


def main() -> int:
    plan = _plan()
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    folder = Path(tempfile.mkdtemp(prefix="chaos-")).resolve()
    print(f"Seed {plan.seed}. The logs are in {folder}, and are kept unless the run passes.")
    checks = report.checks(plan, asyncio.run(run(plan, folder)))
    print(report.table(checks))
    if not all(check.passed for check in checks):
        print(f"FAILED with --seed {plan.seed}. The logs are in {folder}.")
        return 1
    shutil.rmtree(folder)
    print(f"Passed with --seed {plan.seed}.")
    return 0


def _plan() -> Plan:
    parser = argparse.ArgumentParser(prog="make chaos")
    add = parser.add_argument
    add("--seed", type=_count, default=0, help="decides the requests and the faults")
    add("--requests", type=_count, help="the fewest to send (default: 1000)")
    add("--faults", type=_count, help="how many (default: each kind four times)")
    add("--only", choices=KINDS, action="append", help="a kind of fault; may be repeated")
    add("--stage", choices=_STAGES, action="append", help="where to aim; may be repeated")
    add("--engine", choices=("transformers", "vllm"), default="transformers")
    add("--short", action="store_true", help="each fault once, with no limit on takeovers")
    add("--on-demand", action="store_true", help="unload each model as soon as it is idle")
    given = parser.parse_args()
    has_vllm = given.engine == "vllm"
    unmet = {NEEDS_VLLM: not has_vllm, NEEDS_ON_DEMAND: not given.on_demand}
    kinds = tuple(given.only or (kind for kind in KINDS if not unmet.get(kind)))
    if NEEDS_ON_DEMAND in kinds and not given.on_demand:
        parser.error(f"{NEEDS_ON_DEMAND} needs --on-demand")
    usual = ON_VLLM if has_vllm else served_stages()
    stages = tuple(map(_STAGES.__getitem__, given.stage) if given.stage else usual)
    if NEEDS_VLLM in kinds and not (has_vllm and set(stages) <= set(ON_VLLM)):
        parser.error(f"{NEEDS_VLLM} needs ENGINE=vllm, and only stages that run on it")
    if has_vllm and not importlib.util.find_spec("vllm"):
        parser.error("vLLM is not installed here: run `make chaos ENGINE=vllm`")
    if not reference.FOLDER.is_dir():
        absence = f"the references are not at {reference.FOLDER}; set MODEL_REFERENCES"
        if os.environ.get("CI") or any(stage.model in TINY for stage in stages):
            parser.error(absence)
        print(f"Skipping {', '.join(TINY)}: {absence}.")
    requests, rounds = (50, 1) if given.short else (1000, ROUNDS)
    return Plan(
        seed=given.seed,
        requests=requests if given.requests is None else given.requests,
        faults=rounds * len(kinds) if given.faults is None else given.faults,
        kinds=kinds,
        stages=stages,
        engine=given.engine,
        is_short=given.short,
        on_demand=given.on_demand,
    )


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"should be a whole number from 0, not {text!r}")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
