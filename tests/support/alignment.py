"""A reading joined from the corpus's utterances, whose script has one paragraph more."""

import functools
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tests.support import corpus
from tests.support.audio import RATE, decode, silence

_PAUSE_S = 0.3
_PARAGRAPH = 4
"""Utterances."""


class Score(NamedTuple):
    words: int
    misplaced: int
    """Words whose middle is outside their own utterance."""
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
        written, misplaced = self.script.split(), 0
        for at, word in zip(spoken, reply["words"], strict=True):
            assert word["word"] == written[at]
            start, end = self.utterances[at] or (0, 0)
            misplaced += not start <= (word["start"] + word["end"]) / 2 <= end
        return Score(len(spoken), misplaced, omitted <= unspoken, len(unspoken - omitted))


def joined_reading(seconds, folder=corpus.FOLDER, seed=0):
    """The corpus is shorter than a long reading, so utterances recur, the omitted ones too."""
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
