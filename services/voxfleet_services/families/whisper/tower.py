"""Whisper's encoder stage. It gives `states`, and `repeats` when the padding was thinned."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.int8 import Int8Encoder
from voxfleet_services.families.whisper.thinning import ThinnedPadding, thin_padding
from voxfleet_services.family import AudioClip
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_services.nn.onnx_model import MAX_STREAMS, Array, uses_int8
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.devices import cpu_has_bfloat16
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

_POSITION_SAMPLES = SAMPLE_RATE // POSITIONS_PER_SECOND


class Encoder(Protocol):
    """Takes a clip's samples, and gives its states, [rows, width]."""

    @property
    def dtype(self) -> str: ...

    def warm_up(self) -> None: ...

    def encode_full(self, clips: Sequence[Array]) -> list[Array]: ...

    def encode_thinned(self, samples: Array, plan: ThinnedPadding) -> Array: ...


class WhisperTower:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = WhisperConfig.read(checkpoint)
        self._encoder: Encoder
        # Attention is half the work, and bfloat16 speeds that up too.
        if uses_int8(runtime) and not (runtime.dtype == "auto" and cpu_has_bfloat16()):
            self._encoder = Int8Encoder(checkpoint, config, runtime)
            self.streams = min(runtime.cores.max_threads, MAX_STREAMS)
        else:
            from voxfleet_services.families.whisper.pytorch import TorchEncoder

            self._encoder, self.streams = TorchEncoder(checkpoint, config, runtime), 1
        self._positions = config.max_source_positions
        self._runtime = runtime
        self._fast_path = runtime.on_cpu if runtime.fast_path is None else runtime.fast_path
        # One clip already fills a CPU, and the sooner it is out, the sooner the decoder starts.
        self.batch_size = runtime.batch_size or (1 if runtime.on_cpu else 16)
        self.variant = self._encoder.dtype + (", fast path" if self._fast_path else "")

    def warm_up(self) -> None:
        self._encoder.warm_up()
        self.encode([AudioClip(np.zeros(SAMPLE_RATE, np.float32))])

    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        self._runtime.between_steps()
        plans = [self._plan_thinning(clip) for clip in clips]
        full = [c.samples for c, plan in zip(clips, plans, strict=True) if not plan and not c.whole]
        full_states = iter(self._encoder.encode_full(full) if full else ())

        def result(clip: AudioClip, plan: ThinnedPadding | None) -> Tensors:
            if clip.whole:
                return {"embeddings": self._embed_whole(clip.samples)}
            if plan:
                states = self._encoder.encode_thinned(clip.samples, plan)
                return {"states": states, "repeats": plan.repeats}
            return {"states": next(full_states)}

        return list(map(result, clips, plans))

    def _embed_whole(self, samples: Array) -> Array:
        """Encode a clip of any length window by window, and drop the states of the padding."""
        step, states = self._positions * _POSITION_SAMPLES, []
        for start in range(0, len(samples), step):
            self._runtime.between_steps()
            states += self._encoder.encode_full([samples[start : start + step]])
        return np.concatenate(states)[: math.ceil(len(samples) / _POSITION_SAMPLES)]

    def _plan_thinning(self, clip: AudioClip) -> ThinnedPadding | None:
        if clip.exact or not self._fast_path:
            return None
        return thin_padding(len(clip.samples) / SAMPLE_RATE, self._positions)
