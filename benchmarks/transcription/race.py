"""The contestants take turns on a few recordings at a time, so a slow spell falls on them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks.transcription.cases import FASTER_WHISPER, Case
from benchmarks.transcription.contestants import Contestant
from tests.support import corpus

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
    contestant: Contestant
    seconds: float = 0
    texts: list[str] = field(default_factory=list)


def race(
    case: Case, ours: Contestant, peers: Mapping[str, Mapping[str, Contestant]]
) -> list[Outcome]:
    rows, own = [*corpus.rows(case.recordings)] * case.rounds, _Tally(ours)
    theirs = {peer: {name: _Tally(it) for name, it in each.items()} for peer, each in peers.items()}
    tallies = [own, *(tally for each in theirs.values() for tally in each.values())]
    warm_up = [row["audio"] for row in corpus.rows("short")[-case.at_once :]]
    for tally in tallies:
        tally.contestant(warm_up)
    step = case.at_once * _WAVES_A_TURN if case.at_once > 1 else 1
    for start in range(0, len(rows), step):
        for tally in tallies:
            texts, seconds = tally.contestant([row["audio"] for row in rows[start : start + step]])
            tally.texts += texts
            tally.seconds += seconds / case.rounds

    def errors(tally: _Tally) -> float:
        return case.error_rate([row["text"] for row in rows], tally.texts)

    def against(peer: str) -> Outcome:
        seconds, setting = min((tally.seconds, name) for name, tally in theirs[peer].items())
        fewest = min(map(errors, theirs[peer].values()))
        return Outcome(case, peer, setting, own.seconds, seconds, errors(own), fewest)

    return [*map(against, peers)]
