import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.transcription import CASES, Outcome, measure
from harness import corpus
from harness.peer import faster_whisper
from harness.processes import serve
from voxfleet_services.cores import usable_cores

_HEADER = """\
| Set | voxfleet, s | faster-whisper, s | Speed | Errors, % | Peer's errors, % | Targets |
|---|---|---|---|---|---|---|"""


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--only", default="", help="run the sets whose name contains this")
    arguments = parser.parse_args()
    if not corpus.FOLDER.is_dir():
        sys.exit(f"no recordings in {corpus.FOLDER}; set SPEECH_CORPUS (see docs/development.md)")

    config = {"models": {"asr": {"source": arguments.model}}, "bus": {"cache_mb": 0}}
    with (
        faster_whisper(arguments.model) as peer,
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), config) as fleet,
    ):
        encoder = fleet.process.wait_for_output(r"encoder: serving .* \((.*)\)")[1]
        print(f"{arguments.model}; {_processor()}, {usable_cores()} cores; encoder: {encoder}\n")
        print(_HEADER)
        outcomes = []
        for case in CASES:
            if arguments.only in case.name:
                outcomes.append(measure(case, fleet, peer))
                print(_row(outcomes[-1]), flush=True)
        hits = fleet.metric("voxfleet_embedding_lookups_total", result="hit")
        redone = fleet.metric("voxfleet_windows_redone_total")
    print(f"\nCache hits: {hits:.0f}. Windows redone: {redone:.0f}.")
    return int(bool(hits) or not all(outcome.met for outcome in outcomes))


def _row(outcome: Outcome) -> str:
    ours, peer = outcome.ours, outcome.peer
    return (
        f"| {outcome.case.name} | {ours.seconds:.1f} | {peer.seconds:.1f} | {outcome.speedup:.2f}× "
        f"| {ours.error_rate:.2f} | {peer.error_rate:.2f} | {'met' if outcome.met else 'MISSED'} |"
    )


def _processor() -> str:
    import torch  # Here, because the peer's process imports this module.

    return str(torch.cpu.get_capabilities().get("cpu_name"))


if __name__ == "__main__":
    sys.exit(main())
