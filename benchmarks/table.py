"""Prints ratios against their targets."""


def heading(title: str, unit: str) -> None:
    print(
        f"\n{title}\n\n| Case | {unit} | Baseline | Ratio | Target | |\n|---|---|---|---|---|---|"
    )


def row(name: str, value: float, baseline: float, least: float = 0, most: float = 0) -> bool:
    ratio = value / baseline
    met = ratio <= most if most else ratio >= least
    target = f"at most {most:g}" if most else f"at least {least:g}"
    verdict = "met" if met else "MISSED"
    print(
        f"| {name} | {_short(value)} | {_short(baseline)} | {ratio:.2f} | {target} | {verdict} |",
        flush=True,
    )
    return met


def _short(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"
