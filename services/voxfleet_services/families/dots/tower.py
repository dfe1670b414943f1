"""Dots3-Note's audio tower, with the published tensor names. It opens only its own shard."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.dots.config import STEM_STRIDE, DotsAudioConfig, DotsConfig
from voxfleet_services.nn.batching import BatchedLayers
from voxfleet_services.nn.chunked_tower import ChunkedTower, MelChunk
from voxfleet_services.nn.config import FRAMES_PER_SECOND, HOP_SAMPLES, EncoderConfig
from voxfleet_services.nn.whisper_blocks import SelfAttention
from voxfleet_services.runtime import Runtime

_NORM_EPSILON = 1e-6
_SCOPE = "audio_encoder."


class DotsEncoderLayer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.RMSNorm(config.d_model, _NORM_EPSILON)
        self.self_attn = SelfAttention(config.d_model, config.encoder_attention_heads)
        self.final_layer_norm = nn.RMSNorm(config.d_model, _NORM_EPSILON)
        self.fc1 = nn.Linear(config.d_model, 2 * config.encoder_ffn_dim)
        self.fc2 = nn.Linear(config.encoder_ffn_dim, config.d_model)

    def forward(
        self, x: Tensor, score_bias: Tensor | None, rotate: Callable[[Tensor], Tensor]
    ) -> Tensor:
        x = x + self.self_attn(self.self_attn_layer_norm(x), score_bias, rotate)
        gate, value = self.fc1(self.final_layer_norm(x)).chunk(2, dim=-1)
        update: Tensor = self.fc2(F.silu(gate) * value)
        return update.add_(x)


class DotsSpeechEncoder(nn.Module):
    def __init__(self, config: DotsAudioConfig) -> None:
        super().__init__()
        encoder = config.whisper_config
        channels = config.downsample_hidden_size
        bands = math.ceil(encoder.num_mel_bins / STEM_STRIDE)
        self.conv2d1 = nn.Conv2d(1, channels, 3, stride=2, padding=1)
        self.conv2d2 = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
        self.conv2d3 = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
        self.conv_out = nn.Linear(channels * bands, encoder.d_model, bias=False)
        self.layers = nn.ModuleList(
            DotsEncoderLayer(encoder) for _ in range(encoder.encoder_layers)
        )
        self.layer_norm = nn.RMSNorm(encoder.d_model, _NORM_EPSILON)
        rope = config.rope_parameters
        self._theta = rope.rope_theta
        head_dim = encoder.d_model // encoder.encoder_attention_heads
        self._pairs = int(head_dim * rope.partial_rotary_factor) // 2

    def stem(self, mel: Tensor) -> Tensor:
        """[bins, frames] -> [frames / 8, width]"""
        if not mel.shape[1]:  # A convolution refuses an empty image.
            return mel.new_zeros(0, self.conv_out.out_features)
        image = mel[None]
        for convolution in (self.conv2d1, self.conv2d2, self.conv2d3):
            image = F.gelu(_convolve(convolution, image))
        steps: Tensor = self.conv_out(image.flatten(0, 1).T)
        return steps

    def attend(self, x: Tensor, score_bias: Tensor | None = None) -> Tensor:
        """[batch, positions, width] -> the same"""
        rotate = self._rope(x)
        for layer in self.layers:
            x = layer(x, score_bias, rotate)
        output: Tensor = self.layer_norm(x)
        return output

    def _rope(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        """Partial RoPE: rotates the first dimensions of each head, and leaves the rest."""
        pairs = self._pairs
        rates = 1 / self._theta ** (torch.arange(pairs, device=x.device) / pairs)
        # In float32, because bfloat16 cannot count past 256.
        angles = torch.arange(x.shape[1], device=x.device)[:, None] * rates
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)

        def rotate(heads: Tensor) -> Tensor:
            a, b, rest = heads.tensor_split([pairs, 2 * pairs], dim=-1)
            return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], dim=-1)

        return rotate


def _convolve(convolution: nn.Conv2d, image: Tensor) -> Tensor:
    """With AMX, PyTorch gets a one-column bfloat16 result wrong, so pad the input to give two."""
    stride = convolution.stride[1]
    is_narrow = image.shape[-1] <= stride
    result: Tensor = convolution(F.pad(image, (0, stride)) if is_narrow else image)
    return result[..., :1] if is_narrow else result


def _adapter(config: DotsAudioConfig) -> nn.Sequential:
    narrow, wide = config.whisper_config.d_model, config.whisper_adapter_out_dim
    return nn.Sequential(
        nn.LayerNorm(narrow), nn.Linear(narrow, wide), nn.GELU(), nn.Linear(wide, wide)
    )


class DotsTower(ChunkedTower):
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = DotsConfig.read(checkpoint).audio_config
        super().__init__(runtime, config.whisper_config.num_mel_bins)
        shard = replace(checkpoint, scope=_SCOPE)
        self._encoder = self._load(
            lambda: DotsSpeechEncoder(config), shard, f"{_SCOPE}dots_encoder.speech_encoder."
        )
        self._adapter = self._load(lambda: _adapter(config), shard, f"{_SCOPE}audio_adapter.proj.")
        self._window_frames = config.chunk_seconds * FRAMES_PER_SECOND
        positions = math.ceil(self._window_frames / STEM_STRIDE)
        self._layers = BatchedLayers(self._encoder.attend, positions, config.whisper_config.d_model)

    def _split_chunks(self, samples: Tensor) -> Iterator[MelChunk]:
        for window in samples.split(self._window_frames * HOP_SAMPLES):
            mel = self._mel(window, self._window_frames, keep=len(window) // HOP_SAMPLES)
            yield MelChunk(mel, tokens=math.ceil(len(window) / (STEM_STRIDE * HOP_SAMPLES)))

    def _embed(self, chunk: MelChunk) -> Tensor:
        # Frames are rounded down and tokens up, so the last token may have none and start as zeros.
        steps = self._encoder.stem(chunk.mel)
        return F.pad(steps, (0, 0, 0, chunk.tokens - len(steps)))

    def _project(self, states: Tensor) -> Tensor:
        rows: Tensor = self._adapter(states)
        return rows
