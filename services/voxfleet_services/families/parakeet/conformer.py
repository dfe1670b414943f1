"""Parakeet's features and its encoder, a FastConformer, with the published tensor names."""

import math
from typing import cast

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.families.parakeet.config import (
    MAX_FRAMES,
    STFT_SAMPLES,
    SUBSAMPLING,
    FastConformerConfig,
    ParakeetConfig,
)
from voxfleet_services.nn.logmel import slaney_filters
from voxfleet_shared.messages import SAMPLE_RATE

_FFT_SAMPLES = 512
_MIN_POWER = 2**-24
_MIN_DEVIATION = 1e-5


class NormalisedLogMel(nn.Module):
    """NeMo's features: each bin has zero mean and unit variance over the clip.

    The Fourier transform is a matrix product, which ONNX Runtime does faster than its own STFT.
    """

    basis: Tensor
    filters: Tensor

    def __init__(self, bins: int) -> None:
        super().__init__()
        window = torch.hann_window(STFT_SAMPLES, periodic=False, dtype=torch.float64)
        basis = torch.fft.rfft(window.diag(), _FFT_SAMPLES)
        filters = slaney_filters(bins, SAMPLE_RATE, _FFT_SAMPLES).T
        self.register_buffer("basis", torch.cat([basis.real, basis.imag], dim=1).float())
        self.register_buffer("filters", torch.cat([filters, filters]))

    def forward(self, hops: Tensor) -> Tensor:
        """[hops, STFT samples] -> [1, hops, bins]"""
        spectrum = hops @ self.basis
        log_mel = ((spectrum * spectrum) @ self.filters + _MIN_POWER).log()
        centred = log_mel - log_mel.mean(0)
        deviation = ((centred * centred).sum(0) / (hops.shape[0] - 1)).sqrt()
        return (centred / (deviation + _MIN_DEVIATION))[None]


class Subsampling(nn.Module):
    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        channels = config.subsampling_conv_channels
        self.layers = nn.ModuleList([nn.Conv2d(1, channels, 3, 2, 1), nn.ReLU()])
        for _ in range(2):
            depthwise = nn.Conv2d(channels, channels, 3, 2, 1, groups=channels)
            self.layers.extend([depthwise, nn.Conv2d(channels, channels, 1), nn.ReLU()])
        self.linear = nn.Linear(channels * (config.num_mel_bins // SUBSAMPLING), config.hidden_size)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, hops, bins] -> [batch, frames, width]"""
        x = mel[:, None]
        for layer in self.layers:
            x = layer(x)
        output: Tensor = self.linear(x.transpose(1, 2).flatten(2))
        return output


class FeedForward(nn.Module):
    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        width, inner, bias = config.hidden_size, config.intermediate_size, config.attention_bias
        self.linear1 = nn.Linear(width, inner, bias)
        self.linear2 = nn.Linear(inner, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.linear2(F.silu(self.linear1(x)))
        return output


class RelPositionAttention(nn.Module):
    """Transformer-XL's attention, which scores the distance to each key as well as its content."""

    position_keys: Tensor

    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        width, self.heads = config.hidden_size, config.num_attention_heads
        self.q_proj = nn.Linear(width, width, config.attention_bias)
        self.k_proj = nn.Linear(width, width, config.attention_bias)
        self.v_proj = nn.Linear(width, width, config.attention_bias)
        self.o_proj = nn.Linear(width, width, config.attention_bias)
        self.relative_k_proj = nn.Linear(width, width, bias=False)
        self.bias_u = nn.Parameter(torch.empty(self.heads, width // self.heads))
        self.bias_v = nn.Parameter(torch.empty(self.heads, width // self.heads))

    def project_positions(self, sinusoids: Tensor) -> None:
        """The keys of the distances do not depend on the audio, so they are computed once."""
        weight = self.relative_k_proj.weight
        keys = F.linear(sinusoids.to(weight.device), weight.float()).to(weight)
        self.register_buffer("position_keys", self._split_heads(keys[None]).mT.contiguous())
        del self.relative_k_proj

    def forward(self, x: Tensor, score_bias: Tensor | None) -> Tensor:
        q, k, v = (self._split_heads(it(x)) for it in (self.q_proj, self.k_proj, self.v_proj))
        frames = x.shape[1]
        keys = self.position_keys[..., MAX_FRAMES - frames : MAX_FRAMES + frames]
        by_distance = (q + self.bias_v[:, None]) @ keys
        # Rows one shorter move each query's scores one further left, from distances to positions.
        skewed = by_distance.flatten(2)[..., frames - 1 : -1].unflatten(2, (frames, -1))
        scores = ((q + self.bias_u[:, None]) @ k.mT + skewed[..., :frames]) * q.shape[-1] ** -0.5
        weights = (scores if score_bias is None else scores + score_bias).softmax(-1)
        output: Tensor = self.o_proj((weights @ v).transpose(1, 2).flatten(2))
        return output

    def _split_heads(self, x: Tensor) -> Tensor:
        heads: Tensor = x.unflatten(-1, (self.heads, -1))
        return heads.transpose(1, 2)


class PointwiseConv(nn.Linear):
    """A linear layer whose weight is stored as a convolution's."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__(inputs, outputs, bias)
        self.weight = nn.Parameter(self.weight[..., None])

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight[..., 0], self.bias)


class Convolution(nn.Module):
    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        width, size, bias = config.hidden_size, config.conv_kernel_size, config.convolution_bias
        self.pointwise_conv1 = PointwiseConv(width, 2 * width, bias)
        self.depthwise_conv = nn.Conv1d(width, width, size, groups=width, bias=bias)
        self.norm = nn.BatchNorm1d(width)
        self.pointwise_conv2 = PointwiseConv(width, width, bias)

    def forward(self, x: Tensor, score_bias: Tensor | None) -> Tensor:
        x = F.glu(self.pointwise_conv1(x))
        if score_bias is not None:
            x = x.masked_fill(score_bias[:, 0].mT < 0, 0)
        # In two dimensions, because ONNX Runtime has no fast depthwise kernel for one.
        conv, norm = self.depthwise_conv, self.norm
        weight, padding = conv.weight[:, :, None], (0, conv.kernel_size[0] // 2)
        x = F.conv2d(x[:, None].permute(0, 3, 1, 2), weight, conv.bias, 1, padding, 1, conv.groups)
        x = F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias)
        output: Tensor = self.pointwise_conv2(F.silu(x.permute(0, 2, 3, 1)[:, 0]))
        return output


class ConformerLayer(nn.Module):
    def __init__(self, config: FastConformerConfig) -> None:
        super().__init__()
        self.norm_feed_forward1 = nn.LayerNorm(config.hidden_size)
        self.feed_forward1 = FeedForward(config)
        self.norm_self_att = nn.LayerNorm(config.hidden_size)
        self.self_attn = RelPositionAttention(config)
        self.norm_conv = nn.LayerNorm(config.hidden_size)
        self.conv = Convolution(config)
        self.norm_feed_forward2 = nn.LayerNorm(config.hidden_size)
        self.feed_forward2 = FeedForward(config)
        self.norm_out = nn.LayerNorm(config.hidden_size)

    def forward(self, x: Tensor, score_bias: Tensor | None = None) -> Tensor:
        x = x + self.feed_forward1(self.norm_feed_forward1(x)) * 0.5
        x = x + self.self_attn(self.norm_self_att(x), score_bias)
        x = x + self.conv(self.norm_conv(x), score_bias)
        x = x + self.feed_forward2(self.norm_feed_forward2(x)) * 0.5
        output: Tensor = self.norm_out(x)
        return output


class ParakeetEncoder(nn.Module):
    """The FastConformer, and the projection of its states into the joint network's space."""

    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__()
        inner, self.encoder = config.encoder_config, nn.Module()
        layers = (ConformerLayer(inner) for _ in range(inner.num_hidden_layers))
        self.encoder.layers = nn.ModuleList(layers)
        self.encoder.subsampling = Subsampling(inner)
        self.encoder_projector = nn.Linear(inner.hidden_size, config.decoder_hidden_size)
        self._width, self._scales_input = inner.hidden_size, inner.scale_input

    @property
    def layers(self) -> nn.ModuleList:
        return cast(nn.ModuleList, self.encoder.layers)

    def project_positions(self) -> None:
        """Call this once, when the weights are loaded."""
        distances = torch.arange(MAX_FRAMES - 1, -MAX_FRAMES - 1, -1)
        angles = distances[:, None] / 10_000 ** (torch.arange(0, self._width, 2) / self._width)
        sinusoids = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        for attention in [it for it in self.modules() if isinstance(it, RelPositionAttention)]:
            attention.project_positions(sinusoids)

    def forward(self, mel: Tensor) -> Tensor:
        """[batch, hops, bins] -> [batch, frames, joint width]"""
        return self.attend(self.embed(mel))

    def embed(self, mel: Tensor) -> Tensor:
        x: Tensor = self.encoder.get_submodule("subsampling")(mel)
        return x * math.sqrt(self._width) if self._scales_input else x

    def attend(self, x: Tensor, score_bias: Tensor | None = None) -> Tensor:
        """`score_bias`, [batch, 1, 1, frames], is minus infinity for padding."""
        for layer in self.layers:
            x = layer(x, score_bias)
        output: Tensor = self.encoder_projector(x)
        return output
