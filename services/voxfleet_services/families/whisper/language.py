"""Language identification for a window, and code-switching within it.

Whisper decodes a window in one language, and drops or translates the rest. An encoder state
mostly reflects the audio at its position, so a phrase's slice of them gives its language cheaply.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxfleet_services.families.whisper.decoders.decoder import Decoder, Indices, W
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_shared.messages import Capability
from voxfleet_shared.transcription import TranscribeTask

_MIN_PROBE_S = 2.0
_CLEAR_PAUSE_S, _MIN_PROBE_AFTER_PAUSE_S = 0.5, 1.0
_PHRASE_MARGIN = 5
_SILENT_POSITIONS = 150
"""A slice includes about this much silence, without which the decoder names languages at random."""
_CONFIDENT = 0.6
_RULED_OUT = 0.1
_CERTAIN, _POSSIBLE = 0.9, 0.05
_LOGPROB_WEIGHT = 4
"""How much a text's mean log probability counts beside the log probability of its language."""
_REPEATING_ENGLISH_LOGPROB, _REPEATING_OTHER_LOGPROB = -0.5, -1.0
"""They replace a repetition's own score. Noisy English is misjudged more often than the reverse."""

Probabilities = dict[str, float]


@dataclass(frozen=True)
class DetectedLanguage:
    language: str
    probability: float
    changes: tuple[int, ...] = ()
    """The phrases before which the language changes."""
    english_probability: float = 0.0
    is_contradicted: bool = False
    """The caller gave the language of a translation's speech, and it is clearly another."""

    @property
    def may_be_english(self) -> bool:
        in_doubt = self.probability < _CERTAIN and self.english_probability >= _POSSIBLE
        return in_doubt and self.language != "en"

    def as_english(self, own: float | None, english: float | None) -> "DetectedLanguage | None":
        """English, if it is the likelier once the window has been decoded in both languages.

        The arguments are each text's mean log probability, or None if it repeats itself.
        """
        own = _REPEATING_OTHER_LOGPROB if own is None else own
        english = _REPEATING_ENGLISH_LOGPROB if english is None else english
        prior_odds = self.english_probability / self.probability
        odds = prior_odds * math.exp(_LOGPROB_WEIGHT * (english - own))
        probability = (self.probability + self.english_probability) * odds / (1 + odds)
        return DetectedLanguage("en", probability) if odds > 1 else None


def detect_language(
    decoder: Decoder[W], window: W, task: TranscribeTask, known: Collection[str], length: int
) -> DetectedLanguage:
    """`known` holds the model's languages, and `length` is the window's, in positions."""
    candidates = task.decoding.languages or tuple(known)
    is_contradicted = _is_contradicted(decoder, window, task)
    if len(candidates) == 1:
        return DetectedLanguage(candidates[0], 1.0, is_contradicted=is_contradicted)

    def probabilities(positions: Indices | None = None) -> Probabilities:
        by_code = decoder.detect_language(window, positions)
        total = sum(by_code[code] for code in candidates) or 1.0
        return {code: by_code[code] / total for code in candidates}

    language = _likeliest(whole := probabilities())
    found = DetectedLanguage(language, whole[language], (), whole.get("en", 0), is_contradicted)
    groups = _group_phrases(task.phrases)
    if len(groups) < 2:
        return found
    phrases = np.rint(np.array(task.phrases) * POSITIONS_PER_SECOND).astype(int).clip(max=length)
    silence, slices = _sample_silence(phrases, length), []
    for group in groups:
        own = np.concatenate([np.arange(phrases[group[0], 0], phrases[group[-1], 1]), silence])
        slices.append((group[0], _slice_language(probabilities(own), language)))
    changes = tuple(at for (_, a), (at, b) in itertools.pairwise(slices) if a != b)
    return replace(found, changes=changes)


def _is_contradicted(decoder: Decoder[W], window: W, task: TranscribeTask) -> bool:
    """A caller may take a translation's `language` for its target, which only English can be."""
    given = task.decoding.languages
    if task.decoding.capability is not Capability.TRANSLATION or not given or "en" in given:
        return False
    heard = decoder.detect_language(window)
    return sum(heard[code] for code in given) < _POSSIBLE and max(heard.values()) >= _CONFIDENT


def _sample_silence(phrases: Indices, length: int) -> Indices:
    """Evenly spaced positions from the pauses and the padding."""
    is_silent = np.ones(length, bool)
    for start, end in phrases:
        is_silent[max(0, start - _PHRASE_MARGIN) : end + _PHRASE_MARGIN] = False
    positions = np.flatnonzero(is_silent)
    return positions[:: max(1, len(positions) // _SILENT_POSITIONS)]


def _likeliest(probabilities: Probabilities) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def _slice_language(own: Probabilities, window_language: str) -> str | None:
    """The rest of the window blurs a slice, which may show only that it is some other language."""
    if own[window_language] >= _RULED_OUT:
        return window_language
    return _likeliest(own) if max(own.values()) >= _CONFIDENT else None


def _group_phrases(phrases: Sequence[tuple[float, float]]) -> list[list[int]]:
    """Join each phrase that is too short to judge to the neighbour across the shorter pause."""
    groups = [[index] for index in range(len(phrases))]

    def seconds(at: int) -> float:
        return phrases[groups[at][-1]][1] - phrases[groups[at][0]][0]

    def pause_before(at: int) -> float:
        return phrases[groups[at][0]][0] - phrases[groups[at - 1][-1]][1]

    def too_short(at: int) -> bool:
        clear = pause_before(at) >= _CLEAR_PAUSE_S
        shortest = _MIN_PROBE_AFTER_PAUSE_S if clear else _MIN_PROBE_S
        return min(seconds(at - 1), seconds(at)) < shortest

    while joinable := list(filter(too_short, range(1, len(groups)))):
        at = min(joinable, key=pause_before)
        groups[at - 1] += groups.pop(at)
    return groups
