"""HiFT, the vocoder: from a mel spectrogram to samples. Modules have the published names.

It upsamples the spectrogram, mixing in a harmonic-plus-noise excitation, until a tiny inverse STFT
can finish.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.families.cosyvoice2.config import (
    MEL_BINS,
    OUTPUT_RATE,
    SAMPLES_PER_FRAME,
    HiftConfig,
)

_F0_LAYERS = 5
_SNAKE_EPSILON = 1e-9
_MAX_MAGNITUDE = 100


def with_weight_norm(convolution: nn.Conv1d | nn.ConvTranspose1d) -> nn.Module:
    """Give a convolution the two tensors of weight normalisation, and no weight until folded.

    torch's own parametrization has the same names, but takes seconds to set up on the meta device.
    """
    direction = convolution.weight
    magnitude = torch.empty(len(direction), 1, 1)
    del convolution.weight
    stored = nn.ParameterDict({"original0": magnitude, "original1": direction})
    convolution.parametrizations = nn.ModuleDict({"weight": stored})
    return convolution


def fold_weight_norm(network: nn.Module) -> None:
    """Multiply each stored magnitude and direction into a plain weight, once."""
    for module in [each for each in network.modules() if hasattr(each, "parametrizations")]:
        magnitude, direction = module.get_submodule("parametrizations").parameters()
        # A float32 norm differs among processors, and its error in the pitch adds up in the phase.
        norm = direction.double().norm(dim=(1, 2), keepdim=True)
        module.weight = nn.Parameter((magnitude / norm * direction).float(), requires_grad=False)
        del module.parametrizations


class F0Predictor(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.condnet = nn.Sequential()
        for inputs in (MEL_BINS, *[width] * (_F0_LAYERS - 1)):
            self.condnet.append(with_weight_norm(nn.Conv1d(inputs, width, 3, padding=1)))
            self.condnet.append(nn.ELU())
        self.classifier = nn.Linear(width, 1)

    def forward(self, mel: Tensor) -> Tensor:
        """[frames, bins] -> [frames], in hertz"""
        f0: Tensor = self.classifier(self.condnet(mel.T).T)
        return f0[:, 0].abs()


class HarmonicSource(nn.Module):
    def __init__(self, config: HiftConfig) -> None:
        super().__init__()
        self.tones = 1 + config.nb_harmonics
        self.l_linear = nn.Linear(self.tones, 1)
        self._config = config

    def forward(self, f0: Tensor, noise: Tensor) -> Tensor:
        """[frames] and standard normal [samples, tones] -> [samples]"""
        config = self._config
        voiced = (f0 > config.nsf_voiced_threshold).repeat_interleave(SAMPLES_PER_FRAME)
        voiced_source = config.nsf_alpha * self._sines(f0) + config.nsf_sigma * noise
        unvoiced_source = config.nsf_alpha / 3 * noise
        merged: Tensor = self.l_linear(torch.where(voiced[:, None], voiced_source, unvoiced_source))
        return merged[:, 0].tanh()

    def _sines(self, f0: Tensor) -> Tensor:
        """[frames] -> [samples, tones]"""
        multiples = torch.arange(1, self.tones + 1, device=f0.device)
        # A phase passes 100,000 radians within seconds, where float32 steps by a hundredth.
        cycles_per_sample = (multiples[:, None] * f0.double() / OUTPUT_RATE) % 1
        at_frames = 2 * torch.pi * SAMPLES_PER_FRAME * cycles_per_sample.cumsum(dim=1)
        phases = F.interpolate(at_frames[None], len(f0) * SAMPLES_PER_FRAME, mode="linear")[0]
        return phases.sin_().float().T


class Snake(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.empty(width))

    def forward(self, x: Tensor) -> Tensor:
        alpha = self.alpha[:, None]
        return (alpha * x).sin_().square_().div_(alpha + _SNAKE_EPSILON).add_(x)


class SnakeResBlock(nn.Module):
    def __init__(self, width: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.activations1 = nn.ModuleList(Snake(width) for _ in dilations)
        self.convs1 = nn.ModuleList(_convolution(width, width, kernel, each) for each in dilations)
        self.activations2 = nn.ModuleList(Snake(width) for _ in dilations)
        self.convs2 = nn.ModuleList(_convolution(width, width, kernel) for _ in dilations)

    def forward(self, x: Tensor) -> Tensor:
        layers = zip(self.activations1, self.convs1, self.activations2, self.convs2, strict=True)
        for snake1, dilated, snake2, plain in layers:
            x = plain(snake2(dilated(snake1(x)))).add_(x)
        return x


class Hift(nn.Module):
    def __init__(self, config: HiftConfig) -> None:
        super().__init__()
        self._config = config
        self._spectrum_width = config.istft_params.n_fft + 2
        self.f0_predictor = F0Predictor(config.f0_predictor.cond_channels)
        self.m_source = HarmonicSource(config)
        self.conv_pre = _convolution(MEL_BINS, config.base_channels, 7)
        self.ups = nn.ModuleList()
        self.source_downs = nn.ModuleList()
        self.source_resblocks = nn.ModuleList()
        self.resblocks = nn.ModuleList()
        for stage in range(len(config.upsample_rates)):
            self._add_stage(stage)
        self.conv_post = _convolution(
            config.base_channels // 2 ** len(self.ups), self._spectrum_width, 7
        )

    def excite(self, mel: Tensor, noise: Tensor) -> Tensor:
        """[frames, bins] and standard normal [samples, tones] -> [samples]"""
        source: Tensor = self.m_source(self.f0_predictor(mel), noise)
        return source

    def forward(self, mel: Tensor, source: Tensor) -> Tensor:
        """[frames, bins] and its excitation -> [samples]"""
        size, hop = self._config.istft_params.n_fft, self._config.istft_params.hop_len
        window = torch.hann_window(size, device=mel.device)
        spectrum = torch.stft(source, size, hop, window=window, return_complex=True)
        excitation = torch.cat([spectrum.real, spectrum.imag])
        x = self.conv_pre(mel.T)
        for stage in range(len(self.ups)):
            x = self._run_stage(stage, x, excitation)
        # This slope is torch's default, and not the configured one.
        log_magnitude, angle = self.conv_post(F.leaky_relu(x)).chunk(2)
        spectrum = torch.polar(log_magnitude.exp().clamp(max=_MAX_MAGNITUDE), angle.sin())
        limit = self._config.audio_limit
        return torch.istft(spectrum, size, hop, window=window).clamp(-limit, limit)

    def _add_stage(self, stage: int) -> None:
        config = self._config
        inputs = config.base_channels // 2**stage
        width = inputs // 2
        rate, kernel = config.upsample_rates[stage], config.upsample_kernel_sizes[stage]
        up = nn.ConvTranspose1d(inputs, width, kernel, rate, padding=(kernel - rate) // 2)
        self.ups.append(with_weight_norm(up))
        stride = math.prod(config.upsample_rates[stage + 1 :])
        span = 2 * stride if stride > 1 else 1
        self.source_downs.append(nn.Conv1d(self._spectrum_width, width, span, stride, stride // 2))
        source_kernel = config.source_resblock_kernel_sizes[stage]
        source_dilations = config.source_resblock_dilation_sizes[stage]
        self.source_resblocks.append(SnakeResBlock(width, source_kernel, source_dilations))
        shapes = zip(config.resblock_kernel_sizes, config.resblock_dilation_sizes, strict=True)
        self.resblocks.extend(SnakeResBlock(width, *shape) for shape in shapes)

    def _run_stage(self, stage: int, x: Tensor, excitation: Tensor) -> Tensor:
        """[width, steps] -> [width / 2, steps * rate]"""
        x = self.ups[stage](F.leaky_relu(x, self._config.lrelu_slope))
        if stage == len(self.ups) - 1:  # A centred STFT has one frame more than it has hops.
            x = F.pad(x, (1, 0), mode="reflect")
        x = x + self.source_resblocks[stage](self.source_downs[stage](excitation))
        count = len(self._config.resblock_kernel_sizes)
        blocks = self.resblocks[stage * count : (stage + 1) * count]
        return torch.stack([block(x) for block in blocks]).mean(dim=0)


def _convolution(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    padding = dilation * (kernel - 1) // 2
    return with_weight_norm(nn.Conv1d(inputs, outputs, kernel, padding=padding, dilation=dilation))
