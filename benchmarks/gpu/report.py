"""Prints the table, a stage at a time."""

import torch

from benchmarks.gpu.measuring import Comparison, Options, Result

_AIM, _AIM_REQUESTS = 3, 16
_COLUMNS = ("Stage", "Requests", "Eager, ms", "Fast, ms", "Ratio", "Aim", "Difference", "GiB")


def heading(options: Options) -> None:
    sizes = "tiny models, whose figures mean nothing" if options.tiny else "full-size models"
    print(f"{_hardware(options.device)}, PyTorch {torch.__version__}, {sizes}\n")
    _row(*_COLUMNS)
    print("|---" * len(_COLUMNS) + "|", flush=True)


def rows(name: str, result: Result) -> bool:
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


def failure(name: str, error: BaseException) -> None:
    reason = str(error).partition("\n")[0]
    note(name, f"FAILED: {type(error).__name__}: {reason}")


def note(name: str, text: str) -> None:
    _row(name, text, *[""] * (len(_COLUMNS) - 2))


def _verdict(comparison: Comparison) -> str:
    if comparison.requests != _AIM_REQUESTS:
        return ""
    return f"{_AIM}: {'met' if comparison.eager_s >= _AIM * comparison.fast_s else 'MISSED'}"


def _hardware(device: str) -> str:
    if device == "cpu":
        return "No GPU, and so no graphs"
    card = torch.cuda.get_device_properties(device)
    return f"{card.name}, {card.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}"


def _row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
