"""Transcription through HTTP, against faster-whisper in process and `vllm serve`."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.transcription.comparison import (
    FASTER_WHISPER,
    HEADER,
    VLLM,
    Case,
    Outcome,
    compare,
    faster_whisper_settings,
    through_http,
)
from benchmarks.transcription.vllm_server import vllm_serve
from tests.support import corpus
from tests.support.peer import faster_whisper
from tests.support.processes import Fleet, serve

_START_S = 900
"""A first start downloads and converts the models."""


def run(default_model: str, cases: Sequence[Case]) -> list[Outcome]:
    corpus.require()
    groups = itertools.groupby(cases, lambda case: case.model or default_model)
    return [outcome for model, own in groups for outcome in _run_model(model, list(own))]


def uncached_fleet(model: str) -> contextlib.AbstractContextManager[Fleet]:
    return uncached({"models": {"asr": {"source": model, "device": "cpu"}}})


@contextlib.contextmanager
def uncached(config: dict[str, Any]) -> Iterator[Fleet]:
    config = config | {"bus": {"cache_mb": 0}}
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), config, _START_S) as fleet:
        yield fleet
        hits = fleet.metric("voxfleet_embedding_lookups_total", result="hit")
        redone = fleet.metric("voxfleet_windows_redone_total")
    print(f"\nCache hits: {hits:.0f}. Windows redone: {redone:.0f}.")
    if hits:
        raise RuntimeError("the cache helped, so these figures do not count")


def _run_model(model: str, cases: Sequence[Case]) -> Iterator[Outcome]:
    needs_vllm = any(VLLM in case.targets for case in cases)
    with (
        faster_whisper(model) as peer,
        vllm_serve(model) if needs_vllm else contextlib.nullcontext() as server,
        uncached_fleet(model) as fleet,
    ):
        encoder = fleet.process.wait_for_output(r"encoder: serving .* \((.*)\)")[1]
        print(f"\n{model}; encoder: {encoder}\n\n{HEADER}")
        for case in cases:
            peers = {FASTER_WHISPER: faster_whisper_settings(peer, case)}
            if server and VLLM in case.targets:
                peers[VLLM] = server.settings(case)
            for outcome in compare(case, through_http(fleet, "asr", case), peers):
                print(outcome.row(), flush=True)
                yield outcome
