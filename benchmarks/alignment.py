"""Forced alignment: a long script with a paragraph left out of the audio, and its cost."""

import itertools
import random
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.table import heading, row, verdict
from tests.support import corpus
from tests.support.alignment import heard, joined_reading
from tests.support.audio import upload
from tests.support.processes import serve
from voxfleet_gateway.asr.alignment.aligner import align
from voxfleet_shared.config import MB
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.formats import MAX_SCRIPT_CHARS

_HEADER = """\
| Folder | Model | Words | Misplaced | Overshoot, s | Paragraph reported | Others reported | |
|---|---|---|---|---|---|---|---|"""


def run_accuracy(whisper: str, seconds: float = 1800) -> bool:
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


def run_cost() -> bool:
    """Only the matching, since the rest is a transcription."""
    corpus.require()
    _cost(1000)  # Warm-up.
    (short_s, short_mb), (long_s, long_mb) = map(_cost, (MAX_SCRIPT_CHARS // 10, MAX_SCRIPT_CHARS))
    heading(f"Matching {MAX_SCRIPT_CHARS:,} characters against a tenth of that", "Ten times")
    met = [row("CPU seconds", long_s, short_s, most=15), row("Peak MB", long_mb, short_mb, most=11)]
    return all(met)


def _cost(chars: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes, for a transcript in which a tenth of the words are wrong."""
    chance, lines = random.Random(0), [each["text"] for each in corpus.rows("short")]
    script = "\n".join(chance.choices(lines, k=chars // min(map(len, lines))))[:chars]
    words = script.lower().split()
    speech = (chance.choice(words) if chance.random() < 0.1 else word for word in words)
    transcript = heard(" ".join(speech))
    started = time.process_time()
    align(transcript, script)
    seconds = time.process_time() - started
    tracemalloc.start()  # It slows the work, so that is done twice.
    align(transcript, script)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / MB
