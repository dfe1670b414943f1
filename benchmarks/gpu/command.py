"""Runs the chosen stages, and fails if one does, if its paths disagree, or if none ran."""

import argparse
import multiprocessing
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks.gpu import report
from benchmarks.gpu.measuring import Options, Result, measure
from benchmarks.gpu.stages import STAGES


def main(argv: Sequence[str] | None = None) -> int:
    names, options = _parse(argv)
    report.heading(options)
    passed = [_run(name, options) for name in names]
    none_ran = all(STAGES[name].lacks(options.device) for name in names)
    return int(none_ran or not all(passed))


def measure_apart(name: str, options: Options) -> Result:
    """In a process of its own, since a CUDA error fails all that its process does afterwards."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, name, options).result()


def _measure(name: str, options: Options) -> Result:
    return measure(STAGES[name], options)


def _run(name: str, options: Options) -> bool:
    if lacking := STAGES[name].lacks(options.device):
        report.note(name, f"SKIPPED: needs {lacking}")
        return True
    try:
        result = (_measure if options.device == "cpu" else measure_apart)(name, options)
    except Exception as error:
        traceback.print_exception(error)
        report.failure(name, error)
        return False
    return report.rows(name, result)


def _parse(argv: Sequence[str] | None) -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(prog="make bench-gpu")
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu with --tiny")
    parser.add_argument("--tiny", action="store_true", help="small models, to try the benchmark")
    parser.add_argument("--only", default="", help="run the stages whose name contains this")
    parser.add_argument("--requests", type=_positive, nargs="+", default=[1, 4, 16])
    parser.add_argument("--rounds", type=_positive, default=7, help="at most; the median is shown")
    given = parser.parse_args(argv)
    device = "cuda:0" if given.device == "cuda" else given.device
    if device not in cards and not (device == "cpu" and given.tiny):
        usable = " or ".join([*cards, "--device cpu --tiny"])
        parser.error(f"cannot run on {device}: PyTorch sees {len(cards)} GPUs; use {usable}")
    if not (names := [name for name in STAGES if given.only in name]):
        parser.error(f"no stage is named '{given.only}'; there are {', '.join(STAGES)}")
    return names, Options(device, given.tiny, tuple(given.requests), given.rounds)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least 1")
    return int(text)
