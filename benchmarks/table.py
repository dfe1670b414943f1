"""Prints ratios and error rates against their targets."""


def heading(title: str, unit: str) -> None:
    print(
        f"\n{title}\n\n| Case | {unit} | Baseline | Ratio | Target | |\n|---|---|---|---|---|---|"
    )


def row(name: str, value: float, baseline: float, least: float = 0, most: float = 0) -> bool:
    ratio = value / baseline
    met = ratio <= most if most else ratio >= least
    target = f"at most {most:g}" if most else f"at least {least:g}"
    figures = f"{_short(value)} | {_short(baseline)} | {ratio:.2f}"
    print(f"| {name} | {figures} | {target} | {verdict(met)} |", flush=True)
    return met


def limit_heading(title: str, unit: str, baseline: str) -> None:
    print(f"\n{title}\n\n| Case | {unit} | {baseline} | Limit | |\n|---|---|---|---|---|")


def limit_row(name: str, value: float, baseline: float, limit: float) -> bool:
    """For an error rate, whose baseline may be 0."""
    met = value <= limit
    print(f"| {name} | {value:.2f} | {baseline:.2f} | {limit:.2f} | {verdict(met)} |", flush=True)
    return met


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def _short(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"
