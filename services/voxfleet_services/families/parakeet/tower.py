"""Parakeet's encoder stage. It gives `states`, and `times`: where each one starts and ends.

The encoder's cost follows the length of its input, so the fast path leaves out the pauses.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.parakeet.config import HOP_SAMPLES, STFT_SAMPLES, SUBSAMPLING
from voxfleet_services.families.parakeet.int8 import load_exported
from voxfleet_services.family import AudioClip
from voxfleet_services.nn.onnx_model import MAX_STREAMS, Array, uses_int8
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

_PREEMPHASIS = 0.97
_MIN_HOPS = 2 * SUBSAMPLING
_PAUSE_POWER = 10 ** (-20 / 10)
"""Relative to the speech. Anything louder may be speech that the VAD missed."""
_MARGIN_HOPS = 8
_EDGE_HOPS = 24
"""With less silence at its ends, the model takes a clip for an excerpt and guesses a next word."""
_CUT_OFF_HOPS = 4
"""Speech that runs this near the end is cut off. It allows for the VAD's last, partial frame."""


class ParakeetTower:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._encode: Callable[[Sequence[Array]], list[Array]]
        if is_int8 := uses_int8(runtime):
            network = load_exported(checkpoint, "encoder", runtime.cores)
            self._encode, dtype = lambda clips: [network(hops)[0][0] for hops in clips], "int8"
        else:
            from voxfleet_services.families.parakeet.pytorch import BatchedEncoder

            encoder = BatchedEncoder(checkpoint, runtime)
            self._encode, dtype = encoder, encoder.dtype
        # One clip already keeps a core's multipliers busy, so on a CPU a batch gains nothing.
        self.batch_size = runtime.batch_size or (1 if runtime.on_cpu else 32)
        self.streams = min(runtime.cores.max_threads, MAX_STREAMS) if is_int8 else 1
        self._fast_path = is_int8 if runtime.fast_path is None else runtime.fast_path
        self.variant = f"{dtype}, fast path" if self._fast_path else dtype

    def warm_up(self) -> None:
        self.encode([AudioClip(np.zeros(SAMPLE_RATE, np.float32))])

    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        clips = [*map(_end_in_silence, clips)]
        hops = [split_hops(clip.samples) for clip in clips]
        kept = [self._hops_to_encode(clip, len(its)) for clip, its in zip(clips, hops, strict=True)]
        states = self._encode([its[at] for its, at in zip(hops, kept, strict=True)])
        return [
            {"states": its, "times": _frame_times(at)} for its, at in zip(states, kept, strict=True)
        ]

    def _hops_to_encode(self, clip: AudioClip, count: int) -> Array:
        if self._fast_path and not clip.exact and clip.spans is not None:
            kept = outside_pauses(clip.samples, clip.spans)
            if len(kept) >= _MIN_HOPS:
                return kept
        return np.arange(count)


def _end_in_silence(clip: AudioClip) -> AudioClip:
    """Given speech that is cut off, the model finishes its sentence, and times its words early."""
    if clip.exact or clip.spans is None:
        return clip
    if len(clip.samples) - clip.spans.max(initial=0) > _CUT_OFF_HOPS * HOP_SAMPLES:
        return clip
    return replace(clip, samples=np.pad(clip.samples, (0, _EDGE_HOPS * HOP_SAMPLES)))


def split_hops(samples: Array) -> Array:
    """[samples] -> [hops, STFT samples], with pre-emphasis. The rows overlap, and are a view."""
    emphasised = np.append(samples[:1], samples[1:] - _PREEMPHASIS * samples[:-1])
    count, half = max(len(samples) // HOP_SAMPLES, _MIN_HOPS), STFT_SAMPLES // 2
    padded = np.pad(emphasised, (half, half + _MIN_HOPS * HOP_SAMPLES))
    return sliding_window_view(padded, STFT_SAMPLES)[::HOP_SAMPLES][:count]


def outside_pauses(samples: Array, speech: Array) -> Array:
    """The hops in or near the `speech`, [spans, 2] in samples, or near any other loud sound."""
    count = len(samples) // HOP_SAMPLES
    power = np.square(samples[: count * HOP_SAMPLES]).reshape(count, HOP_SAMPLES).mean(axis=1)
    is_kept = np.zeros(count, bool)
    for start, end in speech // HOP_SAMPLES:
        is_kept[start:end] = True
    if not is_kept.any():
        return np.arange(count)
    is_kept |= power > np.quantile(power[is_kept], 0.75) * _PAUSE_POWER
    nearby = np.convolve(is_kept, np.ones(2 * _MARGIN_HOPS + 1))[_MARGIN_HOPS:-_MARGIN_HOPS]
    first, last = np.flatnonzero(is_kept)[[0, -1]]
    nearby[max(0, first - _EDGE_HOPS) : first] = nearby[last : last + _EDGE_HOPS] = 1
    return np.flatnonzero(nearby)


def _frame_times(hops: Array) -> Array:
    """[frames, 2], in seconds."""
    firsts = np.arange(0, len(hops), SUBSAMPLING)
    lasts = np.minimum(firsts + SUBSAMPLING, len(hops)) - 1
    edges: Array = np.stack([hops[firsts], hops[lasts] + 1], axis=1)
    return edges * (HOP_SAMPLES / SAMPLE_RATE)
