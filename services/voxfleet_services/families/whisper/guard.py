"""Judges a window's text, so that the gateway can redo a doubtful one with more care."""

import zlib

from voxfleet_services.families.whisper.decoder import Generation
from voxfleet_shared.messages import Flaw, TranscribeTask

# The first three are the thresholds that Whisper's authors chose.
_LOOPING_COMPRESSION = 2.4
_UNSURE_LOGPROB = -1.0
_SILENT_PROBABILITY = 0.6
# Ordinary speech makes 12 to 30 bytes of text a second, depending on its script.
_SPARSE_BYTES_PER_SECOND = 6
_SHORTEST_SPARSE_S = 3
# Room for the scripts that take the most tokens, while a loop on a short clip still ends early.
_TOKENS_PER_SECOND = 30
_SPARE_TOKENS = 32


def token_budget(seconds: float) -> int:
    return _SPARE_TOKENS + round(seconds * _TOKENS_PER_SECOND)


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))


def is_silent(generation: Generation) -> bool:
    unsure = generation.avg_logprob < _UNSURE_LOGPROB
    return unsure and generation.no_speech_prob > _SILENT_PROBABILITY


def find_flaw(text: str, generation: Generation, budget: int, task: TranscribeTask) -> Flaw | None:
    if len(generation.tokens) >= budget or compression_ratio(text) > _LOOPING_COMPRESSION:
        return Flaw.RUNAWAY
    speech_s = sum(end - start for start, end in task.phrases)
    if speech_s > _SHORTEST_SPARSE_S and len(text.encode()) < speech_s * _SPARSE_BYTES_PER_SECOND:
        return Flaw.SPARSE
    return Flaw.UNSURE if generation.avg_logprob < _UNSURE_LOGPROB else None


def without_loop(tokens: list[int]) -> list[int]:
    """Cut a run of tokens that ends in three or more turns of a loop back to the first turn."""
    for period in range(1, len(tokens) // 3 + 1):
        start = len(tokens) - period
        while start and tokens[start - 1] == tokens[start - 1 + period]:
            start -= 1
        if len(tokens) - start >= 3 * period:
            return tokens[: start + period]
    return tokens
