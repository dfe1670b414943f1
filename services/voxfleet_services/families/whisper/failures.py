"""Detects decoding failures, so that the gateway can choose a fallback.

They are repetition (Whisper's usual hallucination), skipped speech and low confidence.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from voxfleet_services.families.whisper.decoders.decoder import DecodingResult
from voxfleet_shared.messages import Capability
from voxfleet_shared.transcription import (
    COMPRESSION_RATIO_THRESHOLD,
    DecodingFailure,
    Interval,
    TranscribeTask,
    Word,
    compression_ratio,
    is_sparse,
    spoken_length,
)

# The first two are the thresholds that Whisper's authors chose.
_LOGPROB_THRESHOLD = -1.0
_NO_SPEECH_THRESHOLD = 0.6
_SKIP_S, _SKIP_BYTES = 1.5, 5
_SKIPPABLE_SPEECH_S, _SKIPPABLE_PHRASE_S, _SKIPPABLE_PAUSE_S = 10, 1, 0.3
# Enough for most languages, and it ends repetition early. Text that needs more is decoded again.
_TOKENS_PER_SECOND = 8
_SPARE_TOKENS = 24


def token_budget(seconds: float) -> int:
    return _SPARE_TOKENS + round(seconds * _TOKENS_PER_SECOND)


def could_skip(task: TranscribeTask) -> bool:
    """Whether there is enough speech for a sentence to go missing unnoticed."""
    if task.decoding.capability is Capability.TRANSLATION:
        return False  # Its words do not follow the audio, so alignment cannot tell.
    long = [phrase for phrase in task.phrases if phrase[1] - phrase[0] >= _SKIPPABLE_PHRASE_S]
    apart = any(b[0] - a[1] >= _SKIPPABLE_PAUSE_S for a, b in itertools.pairwise(long))
    return apart or task.speech_seconds >= _SKIPPABLE_SPEECH_S


def find_skipped(words: Sequence[Word], task: TranscribeTask) -> Interval | None:
    """Find a sentence that was left out, which shows as a few words aligned to a long time."""
    step_s = 0.1
    moments = np.concatenate([np.arange(start, end, step_s) for start, end in task.phrases])
    edges = [0.0, *(word.start for word in words[1:]), task.seconds]
    text_bytes = np.interp(moments, edges, np.cumsum([0, *(spoken_length(w.text) for w in words)]))
    span = round(_SKIP_S / step_s)
    sparse = np.flatnonzero(text_bytes[span:] - text_bytes[:-span] < _SKIP_BYTES)
    return (moments[sparse[0]], moments[sparse[-1] + span]) if len(sparse) else None


def is_silent(result: DecodingResult) -> bool:
    unsure = result.avg_logprob < _LOGPROB_THRESHOLD
    return unsure and result.no_speech_prob > _NO_SPEECH_THRESHOLD


def repeats(text: str, result: DecodingResult, budget: int) -> bool:
    return len(result.tokens) >= budget or compression_ratio(text) > COMPRESSION_RATIO_THRESHOLD


def find_failure(
    text: str, result: DecodingResult, budget: int, task: TranscribeTask
) -> DecodingFailure | None:
    if repeats(text, result, budget):
        return DecodingFailure.REPETITION
    if is_sparse(text, task.speech_seconds):
        return DecodingFailure.SPARSE
    return DecodingFailure.LOW_CONFIDENCE if result.avg_logprob < _LOGPROB_THRESHOLD else None


def trim_repetition(tokens: list[int]) -> list[int]:
    """If the tokens end in three or more copies of a phrase, keep only the first copy."""
    for period in range(1, len(tokens) // 3 + 1):
        start = len(tokens) - period
        while start and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        if len(tokens) - start >= 3 * period:
            return tokens[: start + period]
    return tokens
