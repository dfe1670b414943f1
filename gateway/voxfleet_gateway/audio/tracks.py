"""Chooses which of a file's audio tracks to transcribe, by where each has speech.

Tracks that take turns, such as a microphone and a desktop, are parts of one conversation. Tracks
that speak together are versions of it, such as dubs, or a mix and its sources.
"""

import asyncio
from collections.abc import Sequence

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from voxfleet_gateway.audio.container import TrackInfo
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.samples import frame_rms
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, FRAME_SECONDS, Vad, VadOptions
from voxfleet_shared.errors import InvalidRequestError, TooLargeError

_MAX_TRACKS = 8
"""Any others are reported as not read."""
_BLOCK_SAMPLES = 320 * FRAME_SAMPLES
_ENOUGH_SPEECH_S = 60
_MIN_SPEECH_S = 0.25
_MIN_SPEECH_SHARE = 0.02
"""Of the track with the most. Less is likely to be the VAD's errors on music."""
_MAX_SIMULTANEOUS_SHARE = 0.5
_SILENT_RMS = 3e-4
_COPY_SMOOTHING_FRAMES = 8
_COPY_TOLERANCE_DB = 2


class _Survey:
    """Whether each frame of a track is speech, and its level, as far as the track has been read."""

    def __init__(self, recording: Recording, info: TrackInfo, vad: Vad) -> None:
        self.info, self._vad = info, vad
        self.source = recording.with_tracks([info.index])
        self._blocks = self.source.blocks(_BLOCK_SAMPLES)
        self.speech: NDArray[np.bool_] = np.empty(0, bool)
        self.levels: NDArray[np.float64] = np.empty(0)
        self.speech_end = 0
        self.has_ended = False

    @property
    def speech_s(self) -> float:
        return int(self.speech.sum()) * FRAME_SECONDS

    @property
    def has_sound(self) -> bool:
        """A track that cannot be decoded may have."""
        return bool(self.speech.any() or (self.levels > _SILENT_RMS).any() or self.source.damage)

    def advance(self, with_vad: bool = True) -> None:
        try:
            block = next(self._blocks)
        except TooLargeError:
            raise
        except (StopIteration, InvalidRequestError):  # The latter if the track is empty.
            self.has_ended = True
            return
        levels = frame_rms(block, FRAME_SAMPLES)
        probabilities = (
            self._vad.probabilities(block) if with_vad and block.any() else np.zeros(len(levels))
        )
        speech = probabilities[: len(levels)] >= VadOptions.threshold
        if speech.any():
            self.speech_end = len(self.speech) + int(np.flatnonzero(speech)[-1]) + 1
        self.speech = np.r_[self.speech, speech]
        self.levels = np.r_[self.levels, levels]

    def is_alternative_to(self, other: "_Survey") -> bool:
        languages = {self.info.language, other.info.language} - {""}
        return self.info.is_commentary or len(languages) > 1

    def takes_turns_with(self, other: "_Survey") -> bool:
        length = min(len(self.speech), len(other.speech))
        together_s = int((self.speech[:length] & other.speech[:length]).sum()) * FRAME_SECONDS
        return together_s < _MAX_SIMULTANEOUS_SHARE * self.speech_s

    def is_copy_of(self, other: "_Survey") -> bool:
        """Whether its level follows the other's throughout, as in another codec or layout."""
        length = min(len(self.levels), len(other.levels))
        rest = self.levels[length + _COPY_SMOOTHING_FRAMES :]
        if not length or (other.has_ended and (rest > _SILENT_RMS).any()):
            return False
        window = np.hanning(2 * _COPY_SMOOTHING_FRAMES)
        own, others = (np.convolve(each.levels[:length], window) for each in (self, other))
        loud = np.maximum(own / (own.max() or 1), others / (others.max() or 1)) > 0.1
        ratios_db = 20 * np.log10((own[loud] + _SILENT_RMS) / (others[loud] + _SILENT_RMS))
        return bool(loud.any() and np.ptp(ratios_db) < 2 * _COPY_TOLERANCE_DB)


async def choose_tracks(
    recording: Recording, session: onnxruntime.InferenceSession, by_channel: bool
) -> tuple[list[int], list[int]]:
    """The indices of the tracks to read, and of those with other sound that are left out."""
    surveys = [
        await asyncio.to_thread(_Survey, recording, info, Vad(session))
        for info in recording.tracks[:_MAX_TRACKS]
    ]
    while pending := _to_advance(surveys):
        for survey in pending:  # One block per call, so that cancellation is noticed.
            await asyncio.to_thread(survey.advance)
    read = await asyncio.to_thread(_choose, surveys, by_channel)
    unread = [
        survey.info.index
        for survey in surveys
        if survey not in read and survey.has_sound and not await _is_whole_copy(survey, read)
    ]
    unread += [info.index for info in recording.tracks[_MAX_TRACKS:]]
    return [survey.info.index for survey in read], unread


def _to_advance(surveys: Sequence[_Survey]) -> list[_Survey]:
    """A track with enough speech is read further only to compare it with another's speech."""
    last_speech = max(each.speech_end for each in surveys)
    return [
        each
        for each in surveys
        if not each.has_ended
        and (each.speech_s < _ENOUGH_SPEECH_S or len(each.speech) < last_speech)
    ]


async def _is_whole_copy(survey: _Survey, read: Sequence[_Survey]) -> bool:
    """A mix is a copy of its microphone only until someone else speaks."""
    for original in read:
        if await asyncio.to_thread(survey.is_copy_of, original):
            for each in (survey, original):
                while not each.has_ended:
                    await asyncio.to_thread(each.advance, with_vad=False)
            return await asyncio.to_thread(survey.is_copy_of, original)
    return False


def _choose(surveys: Sequence[_Survey], by_channel: bool) -> list[_Survey]:
    least_s = max(_MIN_SPEECH_S, _MIN_SPEECH_SHARE * max(each.speech_s for each in surveys))
    spoken = [each for each in surveys if each.speech_s >= least_s]
    first, *others = spoken or [each for each in surveys if each.has_sound][:1] or surveys[:1]
    read = [first]
    # Kept apart, mono tracks may overlap: a call is sometimes stored with one for each side.
    may_overlap = by_channel and first.source.channel_count == 1
    for survey in others:
        if survey.is_alternative_to(first) or any(map(survey.is_copy_of, read)):
            continue
        if may_overlap or all(map(survey.takes_turns_with, read)):
            read.append(survey)
    return read
