"""Runs the chosen stages, and fails if one does, if its paths disagree, or if none ran."""

import argparse
import multiprocessing
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks.gpu.measuring import Comparison, Options, Result, measure
from benchmarks.gpu.stages import STAGES

_TARGET_SPEEDUP, _TARGET_REQUESTS = 3, 16
_COLUMNS = ("Stage", "Requests", "Eager, ms", "Fast, ms", "Ratio", "Aim", "Difference", "GiB")


def main(argv: Sequence[str] | None = None) -> int:
    names, options = _parse(argv)
    _print_heading(options)
    passed = [_run(name, options) for name in names]
    none_ran = all(STAGES[name].missing_requirement(options.device) for name in names)
    return int(none_ran or not all(passed))


def measure_in_subprocess(name: str, options: Options) -> Result:
    """In a process of its own, since a CUDA error fails all that its process does afterwards."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, name, options).result()


def _measure(name: str, options: Options) -> Result:
    return measure(STAGES[name], options)


def _run(name: str, options: Options) -> bool:
    if lacking := STAGES[name].missing_requirement(options.device):
        _print_note(name, f"SKIPPED: needs {lacking}")
        return True
    try:
        result = (_measure if options.device == "cpu" else measure_in_subprocess)(name, options)
    except Exception as error:
        traceback.print_exception(error)
        _print_failure(name, error)
        return False
    return _print_rows(name, result)


def _parse(argv: Sequence[str] | None) -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(prog="make bench-gpu")
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu with --tiny")
    parser.add_argument("--tiny", action="store_true", help="small models, to try the benchmark")
    parser.add_argument("--only", default="", help="run the stages whose name contains this")
    parser.add_argument("--requests", type=_positive, nargs="+", default=[1, 4, 16])
    parser.add_argument("--rounds", type=_positive, default=7, help="at most; the median is shown")
    given = parser.parse_args(argv)
    device = "cuda:0" if given.device == "cuda" else given.device
    if device not in gpus and not (device == "cpu" and given.tiny):
        usable = " or ".join([*gpus, "--device cpu --tiny"])
        parser.error(f"cannot run on {device}: PyTorch sees {len(gpus)} GPUs; use {usable}")
    if not (names := [name for name in STAGES if given.only in name]):
        parser.error(f"no stage is named '{given.only}'; there are {', '.join(STAGES)}")
    return names, Options(device, given.tiny, tuple(given.requests), given.rounds)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least 1")
    return int(text)


def _print_heading(options: Options) -> None:
    sizes = "tiny models, whose figures mean nothing" if options.tiny else "full-size models"
    print(f"{_hardware(options.device)}, PyTorch {torch.__version__}, {sizes}\n")
    _row(*_COLUMNS)
    print("|---" * len(_COLUMNS) + "|", flush=True)


def _print_rows(name: str, result: Result) -> bool:
    """Whether the two paths agreed."""
    agreed = [each.error <= result.tolerance for each in result.comparisons]
    for each, agrees in zip(result.comparisons, agreed, strict=True):
        _row(
            f"{name} ({result.variant})",
            str(each.requests),
            f"{1000 * each.eager_s:.1f}",
            f"{1000 * each.fast_s:.1f}",
            f"{each.eager_s / each.fast_s:.2f}",
            _verdict(each),
            f"{each.error:.1e}" + ("" if agrees else f", OVER {result.tolerance:g}"),
            f"{result.peak_gb:.2f}" if result.peak_gb else "",
        )
    return all(agreed)


def _print_failure(name: str, error: BaseException) -> None:
    reason = str(error).partition("\n")[0]
    _print_note(name, f"FAILED: {type(error).__name__}: {reason}")


def _print_note(name: str, text: str) -> None:
    _row(name, text, *[""] * (len(_COLUMNS) - 2))


def _verdict(comparison: Comparison) -> str:
    if comparison.requests != _TARGET_REQUESTS:
        return ""
    is_met = comparison.eager_s >= _TARGET_SPEEDUP * comparison.fast_s
    return f"{_TARGET_SPEEDUP}: {'met' if is_met else 'MISSED'}"


def _hardware(device: str) -> str:
    if device == "cpu":
        return "No GPU, and so no graphs"
    gpu = torch.cuda.get_device_properties(device)
    return f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}"


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
