"""Times each system on each case. They take turns, so that a slow spell affects them all."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import corpus
from tests.support.peer import FasterWhisper
from tests.support.processes import Gateway
from voxfleet_services.runtime.cpu import usable_cores

FASTER_WHISPER, VLLM = "faster-whisper", "vllm serve"


@dataclass(frozen=True)
class Case:
    name: str
    recordings: str
    targets: Mapping[str, float]
    """For a processor with bfloat16. With 0 the speed is only reported."""
    language: str | None = "en"
    concurrency: int = 1
    rounds: int = 1
    """More where a round has so few turns that one slow spell would decide it."""
    model: str | None = None
    error_rate: Callable[[Sequence[str], Sequence[str]], float] = corpus.word_error_rate
    error_margin: float = 0.5

    @property
    def options(self) -> dict[str, str]:
        return {"language": self.language} if self.language else {}


CASES = (
    Case("Short clips", "short", {FASTER_WHISPER: 2.5, VLLM: 2}),
    Case(
        "Short clips, eight at once", "short", {FASTER_WHISPER: 3, VLLM: 2}, concurrency=8, rounds=3
    ),
    Case("A long recording", "long", {FASTER_WHISPER: 1.75, VLLM: 1.2}, rounds=3),
    Case("Short clips, language detected", "short", {FASTER_WHISPER: 2.5}, language=None),
    Case(
        "Other languages, detected",
        "multilingual",
        {FASTER_WHISPER: 0},
        language=None,
        error_rate=corpus.character_error_rate,
        error_margin=2,
    ),
    Case(
        "Short clips, whisper-small", "short", {FASTER_WHISPER: 2.5}, model="openai/whisper-small"
    ),
)


System = Callable[[Sequence[Path]], tuple[list[str], float]]


def through_http(server: Gateway, model: str, case: Case) -> System:
    def text_of(path: Path) -> str:
        return server.transcribe(path, model, temperature=0, **case.options).text

    def system(paths: Sequence[Path]) -> tuple[list[str], float]:
        with ThreadPoolExecutor(case.concurrency) as pool:
            started = time.perf_counter()
            return list(pool.map(text_of, paths)), time.perf_counter() - started

    return system


def faster_whisper_settings(peer: FasterWhisper, case: Case) -> dict[str, System]:
    """Those that might be its best."""
    plain = {"without_timestamps": True}
    settings = {"timestamps": {}, "no timestamps": plain}
    if case.concurrency > 1:
        settings["a worker a core"] = plain | {"workers": min(usable_cores(), case.concurrency)}
    if case.recordings == "long":
        settings["VAD, no context"] = plain | {
            "vad_filter": True,
            "condition_on_previous_text": False,
        }
        settings["batched"] = plain | {"batch_size": 8}
    return {
        name: functools.partial(peer.transcribe_all, **case.options, **options)
        for name, options in settings.items()
    }


HEADER = """\
| Case | Peer, at its best | voxfleet, s | Peer, s | Speed | Target | Errors, % | Peer's, % | |
|---|---|---|---|---|---|---|---|---|"""

_WAVES_A_TURN = 3
"""When several run at once, so that most of a turn is spent at full load."""


@dataclass(frozen=True)
class Outcome:
    case: Case
    peer: str
    setting: str
    seconds: float
    peer_seconds: float
    errors: float
    peer_errors: float
    """The lowest of any of its settings."""

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def target(self) -> float:
        return self.case.targets[self.peer]

    @property
    def met(self) -> bool:
        is_accurate = self.errors <= self.peer_errors + self.case.error_margin
        return self.speedup >= self.target and (is_accurate or self.peer != FASTER_WHISPER)

    def row(self) -> str:
        return (
            f"| {self.case.name} | {self.peer}, {self.setting} | {self.seconds:.1f} "
            f"| {self.peer_seconds:.1f} | {self.speedup:.2f}× | {self.target or ''} "
            f"| {self.errors:.2f} | {self.peer_errors:.2f} | {'met' if self.met else 'MISSED'} |"
        )


@dataclass
class _Tally:
    system: System
    seconds: float = 0
    texts: list[str] = field(default_factory=list)


def compare(case: Case, ours: System, peers: Mapping[str, Mapping[str, System]]) -> list[Outcome]:
    rows, own = [*corpus.rows(case.recordings)] * case.rounds, _Tally(ours)
    theirs = {peer: {name: _Tally(it) for name, it in each.items()} for peer, each in peers.items()}
    tallies = [own, *(tally for each in theirs.values() for tally in each.values())]
    warm_up = [row["audio"] for row in corpus.rows("short")[-case.concurrency :]]
    for tally in tallies:
        tally.system(warm_up)
    step = case.concurrency * _WAVES_A_TURN if case.concurrency > 1 else 1
    for start in range(0, len(rows), step):
        for tally in tallies:
            texts, seconds = tally.system([row["audio"] for row in rows[start : start + step]])
            tally.texts += texts
            tally.seconds += seconds / case.rounds

    def errors(tally: _Tally) -> float:
        return case.error_rate([row["text"] for row in rows], tally.texts)

    def against(peer: str) -> Outcome:
        seconds, setting = min((tally.seconds, name) for name, tally in theirs[peer].items())
        fewest = min(map(errors, theirs[peer].values()))
        return Outcome(case, peer, setting, own.seconds, seconds, errors(own), fewest)

    return [*map(against, peers)]
