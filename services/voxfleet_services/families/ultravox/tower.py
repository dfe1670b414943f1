"""Ultravox's audio tower: Whisper on the clip's own length, then a projector."""

import math
from collections.abc import Iterator

import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.ultravox.config import UltravoxConfig
from voxfleet_services.nn.batching import BatchedLayers
from voxfleet_services.nn.chunked_tower import ChunkedTower, MelChunk, stack_rows
from voxfleet_services.nn.config import FRAMES_PER_POSITION, HOP_SAMPLES
from voxfleet_services.nn.whisper_blocks import WhisperEncoder
from voxfleet_services.runtime import Runtime

_OWN_ENCODER = "audio_tower."
_MIN_FRAMES = 2
_NORM_EPSILON = 1e-6


class Projector(nn.Module):
    def __init__(self, config: UltravoxConfig) -> None:
        super().__init__()
        stacked = config.audio_config.d_model * config.stack_factor
        gated = config.hidden_size // 2
        norm_inside = config.projector_ln_mid
        self.ln_pre = nn.RMSNorm(stacked, _NORM_EPSILON)
        self.linear_1 = nn.Linear(stacked, config.hidden_size, bias=False)
        self.ln_mid = nn.RMSNorm(gated, _NORM_EPSILON) if norm_inside else nn.Identity()
        self.linear_2 = nn.Linear(gated, config.width, bias=False)
        self.ln_post = nn.Identity() if norm_inside else nn.RMSNorm(config.width, _NORM_EPSILON)

    def forward(self, stacked: Tensor) -> Tensor:
        """[tokens, stacked positions] -> [tokens, the decoder's width]"""
        value, gate = self.linear_1(self.ln_pre(stacked)).chunk(2, dim=-1)
        rows: Tensor = self.ln_post(self.linear_2(self.ln_mid(value * F.silu(gate))))
        return rows


class UltravoxTower(ChunkedTower):
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = UltravoxConfig.read(checkpoint)
        audio = config.audio_config
        super().__init__(runtime, audio.num_mel_bins)
        self._encoder = self._load(lambda: WhisperEncoder(audio), *_encoder_weights(checkpoint))
        self._projector = self._load(
            lambda: Projector(config), checkpoint, "multi_modal_projector."
        )
        self._layers = BatchedLayers(
            self._encoder.attend, audio.max_source_positions, audio.d_model
        )
        self._window_frames = audio.max_source_positions * FRAMES_PER_POSITION
        self._stack_factor = config.stack_factor

    def _split_chunks(self, samples: Tensor) -> Iterator[MelChunk]:
        token_frames = self._stack_factor * FRAMES_PER_POSITION
        mel = self._mel(samples, max(_MIN_FRAMES, math.ceil(len(samples) / HOP_SAMPLES)))
        for index, window in enumerate(mel.split(self._window_frames, dim=1)):
            frames = window.shape[1]
            tokens = math.ceil(frames / token_frames)
            # Upstream fills every window but the first with zeros. They are not attended to, so
            # only those that the last token is made from need to be computed.
            padded = min(tokens * token_frames, self._window_frames) if index else frames
            keys = math.ceil(frames / FRAMES_PER_POSITION)
            yield MelChunk(F.pad(window, (0, padded - frames)), tokens, keys)

    def _embed(self, chunk: MelChunk) -> Tensor:
        return self._encoder.embed(chunk.mel)

    def _project(self, states: Tensor) -> Tensor:
        rows: Tensor = self._projector(stack_rows(states, self._stack_factor).flatten(1))
        return rows


def _encoder_weights(checkpoint: Checkpoint) -> tuple[Checkpoint, str]:
    """The encoder's checkpoint and prefix. Ultravox's own fine-tuned weights take precedence."""
    whisper = checkpoint.parts.get("tower")
    if whisper and not any(name.startswith(_OWN_ENCODER) for name in checkpoint.shapes()):
        return whisper, "model.encoder."
    return checkpoint, _OWN_ENCODER
