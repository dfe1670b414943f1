"""Diarization error through HTTP, on the corpus's conversations and on dialogues made of it."""

import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness import corpus
from harness.diarization import Turn, dialogue, error_rate
from harness.processes import Gateway, serve
from tests.support.audio import decode, encode

Sample = tuple[bytes, Sequence[Turn]]

_HEADER = """\
| Set | Error, % | Target | Right number of speakers | |
|---|---|---|---|---|"""
_HALF_AN_HOUR_S = 1800


def given(made: str) -> Iterator[Sample]:
    rows = (row for row in corpus.rows("speakers") if row["made"] == made)
    return ((row["audio"].read_bytes(), row["turns"]) for row in rows)


def readers(sizes: Sequence[int], rate: int = 16_000, least_s: float = 0) -> Iterator[Sample]:
    """Dialogues of so many readers each, whose clips are shuffled anew until there is enough."""
    rows, chance = corpus.rows("short"), random.Random(0)
    everyone = sorted({row["speaker"] for row in rows})
    chance.shuffle(everyone)
    for size in sizes:
        cast, everyone = everyone[:size], everyone[size:]
        own = [row for row in rows if row["speaker"] in cast]
        rounds = 1 + int(least_s / sum(row["seconds"] for row in own))
        order = [row for _ in range(rounds) for row in chance.sample(own, len(own))]
        samples, turns = dialogue((r["speaker"], decode(r["audio"].read_bytes())) for r in order)
        yield encode(samples, output_rate=rate), turns


def one_reader() -> Iterator[Sample]:
    for row in corpus.rows("long"):
        yield row["audio"].read_bytes(), [{"start": 0, "end": row["seconds"], "speaker": "reader"}]


# With the most error allowed, and whether the number of speakers must be right.
CASES: dict[str, tuple[Callable[[], Iterator[Sample]], float, bool]] = {
    "joined": (lambda: given("joined"), 3, True),
    "recorded": (lambda: given("recorded"), 20, False),
    "2, 4 and 6 readers": (lambda: readers([2, 4, 6]), 3, True),
    "2, 4 and 6 readers at 8 kHz": (lambda: readers([2, 4, 6], rate=8000), 10, False),
    "one reader": (one_reader, 3, True),
    "4 readers for 30 minutes": (lambda: readers([4], least_s=_HALF_AN_HOUR_S), 3, True),
}


def run(model: str) -> bool:
    models = {"asr": {"source": model}, "speaker": {"source": "resemblyzer"}}
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), {"models": models}) as fleet:
        print(f"\nSpeakers, with {model} and Resemblyzer\n\n{_HEADER}")
        return all([measure(fleet, name) for name in CASES])


def measure(gateway: Gateway, name: str) -> bool:
    samples, most, must_count = CASES[name]
    results = [(turns, _turns_in(gateway, file)) for file, turns in samples()]
    error, right = error_rate(results), sum(_count(a) == _count(b) for a, b in results)
    met = error <= most and (right == len(results) or not must_count)
    verdict = "met" if met else "MISSED"
    print(f"| {name} | {error:.1f} | {most} | {right} of {len(results)} | {verdict} |", flush=True)
    return met


def _turns_in(gateway: Gateway, file: bytes) -> Any:
    reply = gateway.transcribe(file, response_format="diarized_json", timeout=3600)
    return reply.model_dump()["segments"]


def _count(turns: Sequence[Turn]) -> int:
    return len({turn["speaker"] for turn in turns})
