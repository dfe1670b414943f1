"""Inputs for forced alignment: a made-up transcript, and a reading joined from the corpus."""

import functools
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tests.support import corpus
from tests.support.audio import RATE, decode, silence
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_shared.text import split_words
from voxfleet_shared.transcription import DecodingOptions, Word

_PAUSE_S = 0.3
_PARAGRAPH = 4
"""Utterances."""


def heard(text, language="en"):
    """Word `n` lasts from second `n` to the next. A lone `|` is a second of silence."""
    words = [
        Word(text=word, start=at, end=at + 1, probability=0.5)
        for at, word in enumerate(split_words(text))
        if word.strip() != "|"
    ]
    seconds = len(split_words(text))
    passage = Passage("".join(w.text for w in words), 0, seconds, tuple(words), language=language)
    return Transcript((passage,) * bool(words), seconds, DecodingOptions())


class Score(NamedTuple):
    words: int
    misplaced: int
    """Words whose middle is outside their own utterance."""
    overshoot_s: float
    """The furthest that a word's start or end is outside it."""
    is_reported: bool
    """Whether all of the omitted paragraph is."""
    lost: int
    """Spoken words that are reported as unspoken."""


@dataclass(frozen=True)
class Reading:
    samples: np.ndarray
    script: str
    utterances: list
    """For each word of the script, its utterance's start and end, or None if it is omitted."""

    def score(self, reply):
        unspoken = set()
        for passage in reply["unspoken"]:
            first = len(self.script[: passage["offset"]].split())
            unspoken.update(range(first, first + len(passage["text"].split())))
        omitted = {at for at, utterance in enumerate(self.utterances) if not utterance}
        spoken = [at for at in range(len(self.utterances)) if at not in unspoken]
        written, misplaced, overshoot_s = self.script.split(), 0, 0.0
        for at, word in zip(spoken, reply["words"], strict=True):
            assert word["word"] == written[at]
            start, end = self.utterances[at] or (0, 0)
            misplaced += not start <= (word["start"] + word["end"]) / 2 <= end
            overshoot_s = max(overshoot_s, start - word["start"], word["end"] - end)
        is_reported, lost = omitted <= unspoken, len(unspoken - omitted)
        return Score(len(spoken), misplaced, round(overshoot_s, 2), is_reported, lost)


def joined_reading(seconds, folder=corpus.FOLDER, seed=0):
    """Its script has one paragraph more. The corpus is short, so utterances recur, those too."""
    rows = corpus.rows("short", folder)
    chance, chosen = random.Random(seed), []
    shuffled = (row for _ in range(100) for row in chance.sample(rows, len(rows)))
    while sum(row["seconds"] + _PAUSE_S for row in chosen) < seconds:
        chosen.append(next(shuffled))
    paragraphs = [chosen[at : at + _PARAGRAPH] for at in range(0, len(chosen), _PARAGRAPH)]
    omitted = [next(shuffled) for _ in range(_PARAGRAPH)]
    paragraphs.insert(len(paragraphs) // 2, omitted)
    read = functools.cache(lambda path: decode(path.read_bytes()))
    parts, utterances, at = [], [], 0.0
    for paragraph in paragraphs:
        for row in paragraph:
            span = None
            if paragraph is not omitted:
                parts += [read(row["audio"]), silence(_PAUSE_S)]
                span = at, at + len(parts[-2]) / RATE
                at = span[1] + _PAUSE_S
            utterances += [span] * len(row["text"].split())
    script = "\n\n".join(" ".join(row["text"] for row in each) for each in paragraphs)
    return Reading(np.concatenate(parts), script, utterances)
