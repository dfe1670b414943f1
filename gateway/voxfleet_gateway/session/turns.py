"""Finds where a speaker's turn starts, pauses and stops, from each frame's chance of speech."""

import math
from enum import Enum, auto

from voxfleet_gateway.audio.vad import FRAME_SECONDS, HYSTERESIS
from voxfleet_gateway.session.audio_options import TurnDetection

_ONSET_FRAMES = 3
"""Anything shorter is a click."""
_PAUSE_FRAMES = 4
"""Anything shorter may lie within a word."""


class Edge(Enum):
    STARTED = auto()
    PAUSED = auto()
    """The turn may be over."""
    RESUMED = auto()
    STOPPED = auto()


class TurnDetector:
    def __init__(self) -> None:
        self.in_turn = False
        self.voiced_frames = 0
        """In a row, before the turn started."""
        self.quiet_frames = 0
        """In a row, within the turn."""

    def step(self, chance: float, rules: TurnDetection) -> Edge | None:
        if not self.in_turn:
            self.voiced_frames = self.voiced_frames + 1 if chance >= rules.threshold else 0
            self.in_turn, self.quiet_frames = self.voiced_frames >= _ONSET_FRAMES, 0
            return Edge.STARTED if self.in_turn else None
        was_paused = self.quiet_frames >= _PAUSE_FRAMES
        if chance >= rules.threshold * (1 if was_paused else HYSTERESIS):
            self.quiet_frames = 0
            return Edge.RESUMED if was_paused else None
        self.quiet_frames += 1
        if self.quiet_frames >= math.ceil(rules.closing_pause_ms / 1000 / FRAME_SECONDS):
            self.in_turn, self.voiced_frames = False, 0
            return Edge.STOPPED
        return Edge.PAUSED if self.quiet_frames == _PAUSE_FRAMES else None
