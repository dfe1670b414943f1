"""MOSS's audio tower: Whisper on whole windows, then an adaptor."""

import math
from collections.abc import Iterator

from torch import Tensor, nn

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.moss.config import MossConfig
from voxfleet_services.nn.batching import BatchedLayers
from voxfleet_services.nn.chunked_tower import ChunkedTower, MelChunk, stack_rows
from voxfleet_services.nn.config import FRAMES_PER_POSITION, HOP_SAMPLES
from voxfleet_services.nn.whisper_blocks import WhisperEncoder
from voxfleet_services.runtime import Runtime


class MossTower(ChunkedTower):
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = MossConfig.read(checkpoint)
        audio = config.audio_config
        super().__init__(runtime, audio.num_mel_bins)
        self._encoder = self._load(
            lambda: WhisperEncoder(audio), checkpoint, "model.whisper_encoder."
        )
        self._adaptor = self._load(lambda: _adaptor(config), checkpoint, "model.vq_adaptor.layers.")
        self._layers = BatchedLayers(
            self._encoder.attend, audio.max_source_positions, audio.d_model, always_full=True
        )
        self._window_frames = audio.max_source_positions * FRAMES_PER_POSITION
        self._merge_size = config.audio_merge_size

    def _split_chunks(self, samples: Tensor) -> Iterator[MelChunk]:
        token_samples = self._merge_size * FRAMES_PER_POSITION * HOP_SAMPLES
        for window in samples.split(self._window_frames * HOP_SAMPLES):
            # The silence that fills a window is attended to, as it was in training.
            mel = self._mel(window, self._window_frames)
            yield MelChunk(mel, tokens=math.ceil(len(window) / token_samples))

    def _embed(self, chunk: MelChunk) -> Tensor:
        return self._encoder.embed(chunk.mel)

    def _project(self, states: Tensor) -> Tensor:
        rows: Tensor = self._adaptor(stack_rows(states, self._merge_size).flatten(1))
        return rows


def _adaptor(config: MossConfig) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(config.audio_config.d_model * config.audio_merge_size, config.width),
        nn.SiLU(),
        nn.Linear(config.width, config.width),
        nn.LayerNorm(config.width, config.text_config.rms_norm_eps),
    )
