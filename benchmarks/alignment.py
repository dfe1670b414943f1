"""Forced alignment through HTTP, of a long script with one paragraph left out of the audio."""

import itertools
import tempfile
from pathlib import Path

from benchmarks.table import verdict
from tests.support import corpus
from tests.support.alignment import joined_reading
from tests.support.audio import upload
from tests.support.processes import serve
from voxfleet_shared.config_loading import load_settings

_HEADER = """\
| Recordings | Model | Words | Outside their utterance | Paragraph reported | Others reported | |
|---|---|---|---|---|---|---|"""


def run(whisper: str, seconds: float = 1800) -> bool:
    corpus.require(*corpus.FOLDERS)
    parakeet = load_settings(profile="cpu").models["parakeet"].source
    models, met = {"parakeet": {"source": parakeet}, "whisper": {"source": whisper}}, []
    print(f"\nAlignment of {seconds / 60:.0f} minutes\n\n{_HEADER}")
    with tempfile.TemporaryDirectory() as data, serve(Path(data), {"models": models}, 900) as fleet:
        for folder, model in itertools.product(corpus.FOLDERS, models):
            reading = joined_reading(seconds, folder)
            fields, files = (
                {"model": model, "text": reading.script},
                {"file": upload(reading.samples)},
            )
            reply = fleet.http.post("/v1/audio/alignments", data=fields, files=files, timeout=3600)
            score = reading.score(reply.raise_for_status().json())
            met.append(score.is_reported and not score.misplaced and not score.lost)
            figures = " | ".join(map(str, score))
            print(f"| {folder.name} | {model} | {figures} | {verdict(met[-1])} |", flush=True)
    return all(met)
