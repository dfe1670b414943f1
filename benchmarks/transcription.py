"""Transcription through HTTP against faster-whisper in process, one request at a time."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import corpus
from harness.peer import FasterWhisper, faster_whisper
from harness.processes import Fleet, serve

_HEADER = """\
| Set | voxfleet, s | faster-whisper, s | Speed | Errors, % | Peer's errors, % | Targets |
|---|---|---|---|---|---|---|"""


@dataclass(frozen=True)
class Case:
    name: str
    recordings: str
    language: str | None
    error_rate: Callable[[Sequence[str], Sequence[str]], float]
    error_margin: float
    least_speedup: float | None = None


CASES = (
    Case("short, language given", "short", "en", corpus.word_error_rate, 0.5, 2),
    Case("short, language detected", "short", None, corpus.word_error_rate, 0.5, 2),
    Case("long", "long", "en", corpus.word_error_rate, 0.5),
    Case("multilingual (CER)", "multilingual", None, corpus.character_error_rate, 2),
)


@dataclass(frozen=True)
class Score:
    seconds: float
    error_rate: float


@dataclass(frozen=True)
class Outcome:
    case: Case
    ours: Score
    peer: Score
    """The better time and the lower error rate of the peer's runs with and without timestamps."""

    @property
    def speedup(self) -> float:
        return self.peer.seconds / self.ours.seconds

    @property
    def met(self) -> bool:
        accurate = self.ours.error_rate <= self.peer.error_rate + self.case.error_margin
        return accurate and self.speedup >= (self.case.least_speedup or 0)


def measure(case: Case, fleet: Fleet, peer: FasterWhisper) -> Outcome:
    """The contestants take turns on each recording, so that a slow spell falls on all of them."""
    options: dict[str, Any] = {"language": case.language} if case.language else {}

    def through_http(path: Path) -> tuple[str, float]:
        started = time.perf_counter()
        return fleet.transcribe(path, **options).text, time.perf_counter() - started

    contestants = [
        through_http,
        lambda path: peer.transcribe(path, **options),
        lambda path: peer.transcribe(path, without_timestamps=True, **options),
    ]
    rows = corpus.rows(case.recordings)
    seconds = [0.0] * len(contestants)
    texts: list[list[str]] = [[] for _ in contestants]
    for contestant in contestants:
        contestant(corpus.rows("short")[0]["audio"])  # Warm-up.
    for row in rows:
        for index, contestant in enumerate(contestants):
            text, taken = contestant(row["audio"])
            texts[index].append(text)
            seconds[index] += taken
    errors = [case.error_rate([row["text"] for row in rows], each) for each in texts]
    return Outcome(case, Score(seconds[0], errors[0]), Score(min(seconds[1:]), min(errors[1:])))


def run(model: str, cases: Sequence[Case]) -> bool:
    corpus.require()
    config = {"models": {"asr": {"source": model, "device": "cpu"}}, "bus": {"cache_mb": 0}}
    with (
        faster_whisper(model) as peer,
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), config) as fleet,
    ):
        encoder = fleet.process.wait_for_output(r"encoder: serving .* \((.*)\)")[1]
        print(f"\n{model}; encoder: {encoder}\n\n{_HEADER}")
        outcomes = []
        for case in cases:
            outcomes.append(measure(case, fleet, peer))
            print(_row(outcomes[-1]), flush=True)
        hits = fleet.metric("voxfleet_embedding_lookups_total", result="hit")
        redone = fleet.metric("voxfleet_windows_redone_total")
    print(f"\nCache hits: {hits:.0f}. Windows redone: {redone:.0f}.")
    return not hits and all(outcome.met for outcome in outcomes)


def _row(outcome: Outcome) -> str:
    ours, peer = outcome.ours, outcome.peer
    return (
        f"| {outcome.case.name} | {ours.seconds:.1f} | {peer.seconds:.1f} | {outcome.speedup:.2f}× "
        f"| {ours.error_rate:.2f} | {peer.error_rate:.2f} | {'met' if outcome.met else 'MISSED'} |"
    )
