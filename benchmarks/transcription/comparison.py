"""Times each system on each case. They take turns, so that a slow spell affects them all."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from benchmarks.table import verdict
from tests.support import corpus
from tests.support.peer import Peer, timed_map
from tests.support.processes import Gateway
from voxfleet_services.runtime.cpu import usable_cores

K = TypeVar("K")

FASTER_WHISPER, VLLM = "faster-whisper", "vllm serve"


class Target(NamedTuple):
    """Against one peer. Our error rate may be its own times `error_share`, plus `error_margin`."""

    speedup: float
    """With 0 the speed is only reported."""
    error_margin: float = math.inf
    error_share: float = 1


@dataclass(frozen=True)
class Case:
    name: str
    recordings: str
    targets: Mapping[str, Target]
    language: str | None = "en"
    concurrency: int = 1
    rounds: int = 1
    """More where a round has so few turns that one slow spell would decide it."""
    model: str | None = None
    error_rate: Callable[[Sequence[str], Sequence[str]], float] = corpus.word_error_rate
    folder: Path = corpus.FOLDER
    clips: int | None = None
    """How many of the recordings to take, evenly spread. None means all."""

    def rows(self) -> list[dict[str, Any]]:
        rows = corpus.rows(self.recordings, self.folder)
        count = min(self.clips or len(rows), len(rows))
        return [rows[at * len(rows) // count] for at in range(count)]

    @property
    def options(self) -> dict[str, str]:
        return {"language": self.language} if self.language else {}


CASES = (
    Case("Short clips", "short", {FASTER_WHISPER: Target(2.5, 0.5), VLLM: Target(2)}),
    Case(
        "Short clips, eight at once",
        "short",
        {FASTER_WHISPER: Target(3, 0.5), VLLM: Target(2)},
        concurrency=8,
        rounds=3,
    ),
    Case(
        "A long recording", "long", {FASTER_WHISPER: Target(1.75, 0.5), VLLM: Target(1.2)}, rounds=3
    ),
    Case(
        "Short clips, language detected", "short", {FASTER_WHISPER: Target(2.5, 0.5)}, language=None
    ),
    Case(
        "Other languages, detected",
        "multilingual",
        {FASTER_WHISPER: Target(0, 2)},
        language=None,
        error_rate=corpus.character_error_rate,
    ),
    Case(
        "Short clips, whisper-small",
        "short",
        {FASTER_WHISPER: Target(2.5, 0.5)},
        model="openai/whisper-small",
    ),
)
"""Their speed targets are for a processor with bfloat16."""


System = Callable[[Sequence[Path]], tuple[list[str], float]]


def through_http(
    server: Gateway, model: str, case: Case, fields: Callable[[Path], dict[str, Any]] = lambda _: {}
) -> System:
    """`fields` gives the options that differ between recordings."""

    def text_of(path: Path) -> str:
        return server.transcribe(path, model, temperature=0, **case.options, **fields(path)).text

    return functools.partial(timed_map, text_of, threads=case.concurrency)


def faster_whisper_settings(peer: Peer, case: Case) -> dict[str, System]:
    """Those that might be its best."""
    plain = {"without_timestamps": True}
    settings = {"no timestamps": plain, "timestamps": {}}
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


HEADER = (
    "| Case | Peer, at its best | voxfleet, s | Peer, s | Speed | Target "
    "| Errors, % | Peer's, % | Limit, % | |\n|---|---|---|---|---|---|---|---|---|---|"
)

_WAVES_A_TURN = 3
"""When several run at once, so that most of a turn is spent at full load."""


class Tally(NamedTuple):
    seconds: float
    texts: list[str]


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

    @classmethod
    def of(cls, case: Case, own: Tally, peer: str, settings: Mapping[str, Tally]) -> Self:
        references = [row["text"] for row in case.rows()] * case.rounds
        seconds, setting = min((tally.seconds, name) for name, tally in settings.items())
        errors, *theirs = (
            case.error_rate(references, it.texts) for it in (own, *settings.values())
        )
        return cls(case, peer, setting, own.seconds, seconds, errors, min(theirs))

    @property
    def speedup(self) -> float:
        return self.peer_seconds / self.seconds

    @property
    def target(self) -> float:
        return self.case.targets[self.peer].speedup

    @property
    def max_errors(self) -> float:
        target = self.case.targets[self.peer]
        return self.peer_errors * target.error_share + target.error_margin

    @property
    def met(self) -> bool:
        return self.speedup >= self.target and self.errors <= self.max_errors

    def row(self) -> str:
        limit = f"{self.max_errors:.2f}" if math.isfinite(self.max_errors) else ""
        return (
            f"| {self.case.name} | {self.peer}, {self.setting} | {self.seconds:.1f} "
            f"| {self.peer_seconds:.1f} | {self.speedup:.2f}× | {self.target or ''} "
            f"| {self.errors:.2f} | {self.peer_errors:.2f} | {limit} | {verdict(self.met)} |"
        )


def take_turns(case: Case, systems: Mapping[K, System]) -> dict[K, Tally]:
    rows, seconds = case.rows() * case.rounds, dict.fromkeys(systems, 0.0)
    texts: dict[K, list[str]] = {name: [] for name in systems}
    warm_up = [row["audio"] for row in corpus.rows("short")[-case.concurrency :]]
    for system in systems.values():
        system(warm_up)
    step = case.concurrency * _WAVES_A_TURN if case.concurrency > 1 else 1
    for start in range(0, len(rows), step):
        for name, system in systems.items():
            written, took = system([row["audio"] for row in rows[start : start + step]])
            texts[name] += written
            seconds[name] += took / case.rounds
    return {name: Tally(seconds[name], texts[name]) for name in systems}


def compare(case: Case, ours: System, peers: Mapping[str, Mapping[str, System]]) -> list[Outcome]:
    theirs = {(peer, name): it for peer, each in peers.items() for name, it in each.items()}
    tallies = take_turns(case, {"ours": ours, **theirs})
    return [
        Outcome.of(case, tallies["ours"], peer, {name: tallies[peer, name] for name in settings})
        for peer, settings in peers.items()
    ]
