"""Each case's speed against its peers, as a picture."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.transcription.comparison import FASTER_WHISPER, VLLM, Outcome

_COLOURS = {FASTER_WHISPER: "#2f6fde", VLLM: "#e08a1e"}


def plot(outcomes: Sequence[Outcome], processor: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.4 + 0.36 * len(outcomes)), layout="constrained")
    axes = figure.subplots()
    rows = list(enumerate(sorted(outcomes, key=lambda each: each.peer)))
    for peer, colour in _COLOURS.items():
        if own := {at: each.speedup for at, each in rows if each.peer == peer}:
            bars = axes.barh(list(own), list(own.values()), color=colour, label=f"against {peer}")
            axes.bar_label(bars, fmt="%.2f×", label_type="center", color="white")
    aims = {at: each.target for at, each in rows if each.target}
    axes.scatter(list(aims.values()), list(aims), 300, "black", "|", label="target, with bfloat16")
    axes.set_yticks([at for at, _ in rows], [each.case.name for _, each in rows])
    axes.set_xlabel(f"Times as fast as the peer; {processor}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, markerscale=0.6)
    figure.savefig(path, dpi=120)
