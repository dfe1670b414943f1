"""Fun-Audio-Chat's audio tower: Whisper's layers on short windows, then average pooling.

Modules have the published names.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.funaudiochat.config import (
    POSITIONS_PER_ROW,
    ROWS_PER_SECOND,
    FunAudioChatConfig,
    FunAudioConfig,
)
from voxfleet_services.nn.batching import BatchedLayers
from voxfleet_services.nn.chunked_tower import ChunkedTower, MelChunk, stack_rows
from voxfleet_services.nn.config import (
    FFT_SAMPLES,
    FRAMES_PER_POSITION,
    FRAMES_PER_SECOND,
    HOP_SAMPLES,
)
from voxfleet_services.nn.whisper_blocks import WhisperBlocks
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE

_MAX_TIMESCALE = 10_000


class ContinuousEncoder(WhisperBlocks):
    def __init__(self, config: FunAudioConfig) -> None:
        super().__init__(config)
        self.ln_post = nn.LayerNorm(config.d_model)
        self.proj = nn.Linear(config.d_model, config.output_dim)

    def pool(self, states: Tensor) -> Tensor:
        """[positions, width] -> [positions // 2, the decoder's width]"""
        pairs = states.unfold(0, POSITIONS_PER_ROW, POSITIONS_PER_ROW)
        rows: Tensor = self.proj(self.ln_post(pairs.mean(dim=-1)))
        return rows


class OutputMatching(nn.Module):
    """Projects rows to the decoder's input. The mode `add` also adds a speech code's embedding."""

    def __init__(self, config: FunAudioConfig) -> None:
        super().__init__()
        width = config.output_dim
        self.continual_output_matching = nn.Linear(width, width, bias=False)
        self._pad_code = config.pad_token_id if config.continuous_features_mode == "add" else None
        if self._pad_code is not None:
            self.embed_tokens = nn.Embedding(config.codebook_size, width)
            self.output_matching = nn.Linear(width, width, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        matched: Tensor = self.continual_output_matching(rows)
        if self._pad_code is not None:
            matched += self.output_matching(self.embed_tokens.weight[self._pad_code])
        return matched


def sinusoids(positions: int, width: int) -> Tensor:
    """[positions, width]: all the sines, then all the cosines."""
    half = width // 2
    rates = torch.exp(-math.log(_MAX_TIMESCALE) / (half - 1) * torch.arange(half))
    angles = torch.arange(positions)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class FunAudioChatTower(ChunkedTower):
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = FunAudioChatConfig.read(checkpoint)
        audio = config.audio_config
        super().__init__(runtime, audio.num_mel_bins)
        self._encoder = self._load(
            lambda: ContinuousEncoder(audio), checkpoint, "continuous_audio_tower."
        )
        self._matching = self._load(lambda: OutputMatching(audio), checkpoint, "audio_tower.")
        self._layers = BatchedLayers(self._encoder.attend, audio.n_window, audio.d_model)
        positions = sinusoids(audio.n_window, audio.d_model)
        self._positions = positions.to(runtime.device, self._precision)
        self._max_seconds = config.clip_seconds
        self._group_size = audio.group_size
        self._window_frames = audio.n_window * FRAMES_PER_POSITION
        self._window_tokens = audio.n_window // (POSITIONS_PER_ROW * audio.group_size)

    def _split_chunks(self, samples: Tensor) -> Iterator[MelChunk]:
        seconds = len(samples) / SAMPLE_RATE
        if seconds > self._max_seconds:
            raise InvalidRequestError(
                f"the audio lasts {math.ceil(seconds)} s, "
                f"but this model takes at most {self._max_seconds} s at once",
                code="invalid_audio",
            )
        # Rounded as upstream rounds: dividing integers gives a row more at some lengths.
        rows = max(1, int(seconds * ROWS_PER_SECOND))
        tokens = math.ceil(rows / self._group_size)
        frames = math.ceil(max(len(samples), FFT_SAMPLES) / HOP_SAMPLES)
        mel = self._mel(samples, self._max_seconds * FRAMES_PER_SECOND, keep=frames)
        # A last window of a few frames may have no token, and is then left out.
        starts = range(0, tokens, self._window_tokens)
        for start, window in zip(starts, mel.split(self._window_frames, dim=1), strict=False):
            yield MelChunk(window, min(self._window_tokens, tokens - start))

    def _embed(self, chunk: MelChunk) -> Tensor:
        x = self._encoder.stem(chunk.mel)
        return x + self._positions[: len(x)]

    def _project(self, states: Tensor) -> Tensor:
        groups = stack_rows(self._encoder.pool(states), self._group_size)
        rows: Tensor = self._matching(groups.mean(dim=1))
        return rows
