"""Redaction through HTTP: what is left of synthesised items, and how much prose is masked."""

import functools
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from openai.types.audio import TranscriptionWord

from benchmarks.table import verdict
from tests.support import corpus
from tests.support.audio import RATE, encode, silence, speak, words
from tests.support.processes import Gateway, serve
from tests.support.redaction import LABEL
from voxfleet_shared.formats import RedactionKind

PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_VOICES = ("woman", "man", "british")
_OPENINGS = ("Sure, here it is,", "Please write this down,", "Are you ready? It is")
_PROMPT, _ENDING, _ALSO_WRITTEN = "Okay, go on.", "Thank you for your help.", "OK it's"
_NAMES = ("maria", "peter", "walker", "susan", "okafor", "lindgren", "chen", "robert")
_DOMAINS = ("gmail dot com", "example dot org", "north wind dot co dot u k", "riverside dot net")
_PAUSE_S = 0.6
_MIN_MASKED_PERCENT = 95


@dataclass(frozen=True)
class Item:
    kind: str
    opening: str
    parts: tuple[str, ...]
    """Another voice speaks between them."""
    voice: str

    @functools.cached_property
    def samples(self) -> np.ndarray:
        other = _VOICES[self.voice == _VOICES[0]]
        first, *rest = self.parts
        clips = [np.concatenate([speak(it, self.voice) for it in (self.opening, f"{first}.")])]
        for part in rest:
            clips += [speak(_PROMPT, other), speak(f"{part}.", self.voice)]
        clips.append(speak(_ENDING, self.voice))
        return np.concatenate([it for clip in clips for it in (clip, silence(_PAUSE_S))])

    def overlaps(self, word: TranscriptionWord) -> bool:
        """Whether the word is after the opening and before the ending."""
        opening, ending = (len(speak(it, self.voice)) / RATE for it in (self.opening, _ENDING))
        return word.end > opening and word.start < len(self.samples) / RATE - _PAUSE_S - ending

    @property
    def other_words(self) -> set[str]:
        """Within the item, any word but these counts as part of it, misheard."""
        return set(words(f"{self.opening} {_PROMPT} {_ENDING} {_ALSO_WRITTEN}"))


def items(each: int, seed: int) -> Iterator[Item]:
    """No opening says what follows, since that would make the item easier to find."""
    chance = random.Random(seed)

    def digits(*sizes: int) -> list[str]:
        size_of = chance.choice([1, 1, 2])  # Some are read in pairs, as "forty-one".
        return [
            " ".join(str(chance.randrange(10, 100)) for _ in range(size // 2))
            if size_of == 2 and size % 2 == 0
            else " ".join(chance.choices(_DIGITS, k=size))
            for size in sizes
        ]

    for number in range(each):
        name = chance.choice([" dot ", " underscore ", " "]).join(chance.sample(_NAMES, 2))
        for kind, groups in {
            "card": digits(4, 4, 4, 4),
            "phone": digits(3, 3, 4),
            "email": [name, f"at {chance.choice(_DOMAINS)}"],
            "number": [str(chance.randrange(2, 10 ** chance.randint(1, 5)))],
        }.items():
            joined = (" " if kind == "email" else ", ").join(groups)
            parts = tuple(groups) if number % 3 == 2 else (joined,)
            yield Item(kind, chance.choice(_OPENINGS), parts, chance.choice(_VOICES))


def run(whisper: str, each: int = 20, seed: int = 3) -> bool:
    corpus.require()
    models = {"parakeet": {"source": PARAKEET}, "whisper": {"source": whisper}}
    cases = [(item, encode(item.samples)) for item in items(each, seed)]
    print(f"\nRedaction: items wholly masked, of {each} each, and words masked without need\n")
    print(f"| Model | {' | '.join(RedactionKind)} | Around the items | In prose | |")
    print("|---" * (len(RedactionKind) + 4) + "|")
    with tempfile.TemporaryDirectory() as folder, serve(Path(folder), {"models": models}) as fleet:
        met = [_measure(fleet, model, cases) for model in models]
    return all(met)


def _measure(gateway: Gateway, model: str, cases: list[tuple[Item, bytes]]) -> bool:
    def transcribe(file: bytes, *kinds: str) -> list[TranscriptionWord]:
        options = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
        return list(gateway.transcribe(file, model, extra_body={"redact": kinds}, **options).words)

    def shown(timed: Iterable[TranscriptionWord]) -> list[str]:
        return words(LABEL.sub(" ", " ".join(it.word for it in timed)))

    masked, around, kept = Counter(), 0, 0
    for item, file in cases:
        plain, redacted = shown(transcribe(file)), transcribe(file, item.kind)
        within = shown(filter(item.overlaps, redacted))
        masked[item.kind] += not (left := [it for it in within if it not in item.other_words])
        around += sum(it in item.other_words for it in plain)
        kept += sum(it in item.other_words for it in shown(redacted))
        if left:
            print(f"{model} left {left} in: {' '.join(plain)}", file=sys.stderr)
    [row] = corpus.rows("long")
    file = row["audio"].read_bytes()
    prose, prose_kept = (
        len(shown(transcribe(file, *it))) for it in ((), ("card", "phone", "email"))
    )
    met = 100 * masked.total() >= _MIN_MASKED_PERCENT * len(cases)
    recall = " | ".join(str(masked[kind]) for kind in RedactionKind)
    excess = f"{around - kept} of {around} | {prose - prose_kept} of {prose}"
    print(f"| {model} | {recall} | {excess} | {verdict(met)} |", flush=True)
    return met
