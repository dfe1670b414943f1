"""Diarization error through HTTP, on the corpus's conversations and on dialogues made of it."""

import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.support import corpus
from tests.support.audio import RATE, decode, encode
from tests.support.diarization import Turn, dialogue, diarization_error_rate
from tests.support.processes import Gateway, serve

Sample = tuple[bytes, Sequence[Turn]]

_HEADER = """\
| Set | Error, % | Target | Right number of speakers | |
|---|---|---|---|---|"""


@dataclass(frozen=True)
class Case:
    name: str
    samples: Callable[[], Iterator[Sample]]
    most_error: float = 3
    must_count: bool = True
    """Whether the number of speakers must be right."""
    streamed: bool = False


def given(made: str) -> Iterator[Sample]:
    rows = (row for row in corpus.rows("speakers") if row["made"] == made)
    return ((row["audio"].read_bytes(), row["turns"]) for row in rows)


def readers(
    *sizes: int, seed: int, rate: int = RATE, pause_s: float = 0.5, least_s: float = 0
) -> Iterator[Sample]:
    """Dialogues of so many readers each, whose clips are shuffled anew until there is enough."""
    rows, chance = corpus.rows("short"), random.Random(seed)
    everyone = sorted({row["speaker"] for row in rows})
    chance.shuffle(everyone)
    for size in sizes:
        chosen, everyone = everyone[:size], everyone[size:]
        own = [row for row in rows if row["speaker"] in chosen]
        rounds = 1 + int(least_s / sum(row["seconds"] for row in own))
        order = [row for _ in range(rounds) for row in chance.sample(own, len(own))]
        clips = ((row["speaker"], decode(row["audio"].read_bytes())) for row in order)
        samples, turns = dialogue(clips, pause_s)
        yield encode(samples, output_rate=rate), turns


def one_reader() -> Iterator[Sample]:
    for row in corpus.rows("long"):
        yield row["audio"].read_bytes(), [{"start": 0, "end": row["seconds"], "speaker": "reader"}]


CASES = (
    Case("joined", lambda: given("joined")),
    Case("recorded", lambda: given("recorded"), 20, must_count=False),
    Case("2, 4 and 6 readers", lambda: readers(2, 4, 6, seed=0)),
    Case("3, 4 and 5, 0.1 s apart", lambda: readers(3, 4, 5, seed=1, pause_s=0.1)),
    Case("2, 4 and 6 at 8 kHz", lambda: readers(2, 4, 6, seed=2, rate=8000), 10, must_count=False),
    Case("12 readers, streamed", lambda: readers(12, seed=3), 10, must_count=False, streamed=True),
    Case("1 reader for 5 minutes", one_reader),
    Case("4 readers for 30 minutes", lambda: readers(4, seed=0, least_s=1800)),
)


def run(model: str) -> bool:
    corpus.require()
    models = {"asr": {"source": model}, "speaker": {"source": "resemblyzer"}}
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), {"models": models}) as fleet:
        print(f"\nSpeakers, with {model} and Resemblyzer\n\n{_HEADER}")
        met = [_measure(fleet, case) for case in CASES]
    return all(met)


def _measure(gateway: Gateway, case: Case) -> bool:
    results = [(turns, _turns_in(gateway, file, case.streamed)) for file, turns in case.samples()]
    error, right = diarization_error_rate(results), sum(_count(a) == _count(b) for a, b in results)
    met = error <= case.most_error and (right == len(results) or not case.must_count)
    figures = f"{error:.1f} | {case.most_error} | {right} of {len(results)}"
    print(f"| {case.name} | {figures} | {'met' if met else 'MISSED'} |", flush=True)
    return met


def _turns_in(gateway: Gateway, file: bytes, streamed: bool) -> list[Turn]:
    reply = gateway.transcribe(file, response_format="diarized_json", stream=streamed, timeout=3600)
    events = reply if streamed else reply.segments
    return [each.model_dump() for each in events if each.type == "transcript.text.segment"]


def _count(turns: Sequence[Turn]) -> int:
    return len({turn["speaker"] for turn in turns})
