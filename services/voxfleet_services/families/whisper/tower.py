"""Whisper's encoder stage. It gives `states`, and `repeats` when the padding was thinned.

Thinned padding is the fast path for short clips. Whisper pads every clip to 30 s, and hallucinates
if the padding is cut off. Padding positions resemble their neighbours, though, so one can stand
for several: it gets as much attention as all of them would have, and is repeated for the decoder.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from numpy.typing import NDArray
from torch import Tensor

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.family import AudioClip
from voxfleet_services.nn import cpu_kernels
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_services.nn.cuda_graphs import GraphedForward, batch_buckets
from voxfleet_services.nn.loading import choose_dtype, load_network, to_device, to_host
from voxfleet_services.nn.logmel import LogMel
from voxfleet_services.nn.whisper_blocks import FRAMES_PER_POSITION, WhisperEncoder
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

_POSITION_SAMPLES = SAMPLE_RATE // POSITIONS_PER_SECOND
_LENGTH_STEP = 32
"""oneDNN compiles its kernels for each new length, which costs more than a little padding."""
_THINNING_MARGIN_S = 1
_THINNING_STRIDE = 7
_MIN_THINNING_SAVING = 0.1


@dataclass(frozen=True)
class ThinnedPadding:
    kept: int
    """How many leading positions are encoded one for one."""
    positions: NDArray[np.int64]
    repeats: NDArray[np.int64]
    """How many of the window's positions each one stands for."""


def thin_padding(seconds: float, window_positions: int) -> ThinnedPadding | None:
    """The positions to encode for a clip, unless that would save next to nothing."""
    kept = math.ceil((seconds + _THINNING_MARGIN_S) * POSITIONS_PER_SECOND)
    starts = np.arange(kept, window_positions, _THINNING_STRIDE)
    if kept + len(starts) > window_positions * (1 - _MIN_THINNING_SAVING):
        return None
    spans = np.minimum(_THINNING_STRIDE, window_positions - starts)
    return ThinnedPadding(
        kept=kept,
        positions=np.concatenate([np.arange(kept), starts + spans // 2]),
        repeats=np.concatenate([np.ones(kept, np.int64), spans]),
    )


class WhisperTower:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = WhisperConfig.read(checkpoint)
        dtype = choose_dtype(runtime)
        self._network = load_network(
            lambda: WhisperEncoder(config), checkpoint, "model.encoder.", runtime, dtype
        )
        self._length_step = 1
        if cpu_kernels.prefers_onednn(self._network.conv1.weight):
            cpu_kernels.replace_linears(self._network, cpu_kernels.PackedLinear)
            self._length_step = _LENGTH_STEP
        self._captured = GraphedForward(self._network)
        self._log_mel = LogMel(config.num_mel_bins).to(runtime.device)
        # NumPy has no bfloat16, and normalised states fit float16 just as well.
        self._output_dtype = torch.float32 if dtype == "float32" else torch.float16
        self._positions = config.max_source_positions
        self._runtime = runtime
        self._fast_path = runtime.on_cpu if runtime.fast_path is None else runtime.fast_path
        # One clip already fills a CPU, and the sooner it is out, the sooner the decoder starts.
        self.batch_size = runtime.batch_size or (1 if runtime.on_cpu else 16)
        self.variant = f"{dtype}, fast path" if self._fast_path else str(dtype)

    def warm_up(self) -> None:
        stem = self._network.conv1
        mel = stem.in_channels, self._positions * FRAMES_PER_POSITION
        inputs = {size: ((size.rows, *mel),) for size in batch_buckets([self._positions])}
        self._captured.capture(self._runtime, stem.weight.dtype, inputs)
        self.encode([AudioClip(np.zeros(SAMPLE_RATE, np.float32))])

    @torch.inference_mode()
    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        self._runtime.between_steps()
        plans = [self._plan_thinning(clip) for clip in clips]
        full = [c for c, plan in zip(clips, plans, strict=True) if not plan and not c.whole]
        full_results = iter(self._encode_full(full))

        def result(clip: AudioClip, plan: ThinnedPadding | None) -> Tensors:
            if clip.whole:
                return {"embeddings": self._embed_whole(clip)}
            return self._encode_thinned(clip, plan) if plan else next(full_results)

        return list(map(result, clips, plans))

    def _embed_whole(self, clip: AudioClip) -> np.ndarray:
        """Encode a clip of any length window by window, and drop the states of the padding."""
        step = self._positions * _POSITION_SAMPLES
        windows = (
            AudioClip(clip.samples[at : at + step]) for at in range(0, len(clip.samples), step)
        )
        states = [self._encode_full([window])[0]["states"] for window in windows]
        return np.concatenate(states)[: math.ceil(len(clip.samples) / _POSITION_SAMPLES)]

    def _plan_thinning(self, clip: AudioClip) -> ThinnedPadding | None:
        if clip.exact or not self._fast_path:
            return None
        return thin_padding(len(clip.samples) / SAMPLE_RATE, self._positions)

    def _encode_full(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        if not clips:
            return []
        mels = torch.stack([self._mel(clip, self._positions) for clip in clips])
        return [{"states": states} for states in self._to_numpy(self._captured(mels))]

    def _encode_thinned(self, clip: AudioClip, plan: ThinnedPadding) -> Tensors:
        positions = torch.from_numpy(plan.positions).to(self._runtime.device)
        # Past the margin the stem's output is constant, so one row serves for all the padding.
        stem = self._network.stem(self._mel(clip, self._round_up(plan.kept + 2))[None])
        x = stem[:, positions.clamp(max=plan.kept)] + self._network.embed_positions(positions)
        score_bias = torch.from_numpy(np.log(plan.repeats)).to(x)[None, None, None]
        rows = len(positions)
        spare = self._round_up(rows) - rows
        states = self._network.attend(
            F.pad(x, (0, 0, 0, spare)), F.pad(score_bias, (0, spare), value=-math.inf)
        )
        return {"states": self._to_numpy(states[:, :rows])[0], "repeats": plan.repeats}

    def _round_up(self, positions: int) -> int:
        return positions + -positions % self._length_step

    def _mel(self, clip: AudioClip, positions: int) -> Tensor:
        samples = to_device(clip.samples, self._runtime.device)
        mel: Tensor = self._log_mel(samples, positions * FRAMES_PER_POSITION)
        return mel.to(self._network.conv1.weight.dtype)

    def _to_numpy(self, states: Tensor) -> np.ndarray:
        return to_host([states.to(self._output_dtype)])[0]
