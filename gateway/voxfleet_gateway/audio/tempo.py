"""Time-stretching: changes the speed of speech without changing its pitch."""

import contextlib
import math

import av
import numpy as np

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples, from_frames, to_frame

_PUSH_SAMPLES = OUTPUT_RATE // 50
"""The filter's output lags its input by a frame, so frames are kept short."""
_FLUSH_SAMPLES = OUTPUT_RATE // 2
_MAX_OVERRUN = 1.02
"""The filter can run a few milliseconds late, and its output may be longer by this factor."""


class TimeStretcher:
    """Makes one stream of mono at `OUTPUT_RATE` `speed` times shorter."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._graph = None if speed == 1 else _build_graph(speed)
        self._fed_samples = self._returned_samples = 0

    def feed(self, samples: Samples) -> Samples:
        self._fed_samples += len(samples)
        stretched = self._stretch(samples)
        self._returned_samples += len(stretched)
        return stretched

    def finish(self) -> Samples:
        # At end of stream the filter drops part of its last window, so flush it with silence.
        tail = self._stretch(np.zeros(_FLUSH_SAMPLES, np.float32))
        expected = round(self._fed_samples / self._speed)
        audible = self._returned_samples + len(np.trim_zeros(tail, "b"))
        end = min(max(expected, audible), round(expected * _MAX_OVERRUN))
        return tail[: max(end - self._returned_samples, 0)]

    def _stretch(self, samples: Samples) -> Samples:
        if not self._graph or not len(samples):
            return samples
        samples = np.nan_to_num(samples, posinf=1, neginf=-1)
        frames = []
        for at in range(0, len(samples), _PUSH_SAMPLES):
            self._graph.push(to_frame(samples[at : at + _PUSH_SAMPLES], OUTPUT_RATE))
            with contextlib.suppress(BlockingIOError):
                while isinstance(frame := self._graph.pull(), av.AudioFrame):
                    frames.append(frame)
        return from_frames(frames)


def _build_graph(speed: float) -> av.filter.Graph:
    # One filter can halve or double the speed. Beyond that it refuses, or skips samples.
    stages = math.ceil(abs(math.log2(speed)))
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_abuffer(sample_rate=OUTPUT_RATE, format="flt", layout="mono"),
        *(graph.add("atempo", str(speed ** (1 / stages))) for _ in range(stages)),
        graph.add("abuffersink"),
    ).configure()
    return graph
