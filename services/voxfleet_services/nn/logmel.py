"""Whisper's log-mel spectrogram."""

import math

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_shared.messages import SAMPLE_RATE

FFT_SAMPLES = 400
HOP_SAMPLES = 160

_SILENCE = 1e-10
_RANGE_DECADES = 8


class LogMel(nn.Module):
    window: Tensor
    filters: Tensor

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(FFT_SAMPLES))
        self.register_buffer("filters", _slaney_filters(bins))

    def forward(self, samples: Tensor, frames: int) -> Tensor:
        """[samples] -> [bins, frames], as if the samples were padded with zeros to fill them."""
        # Frames that see only padding are all alike, so they are not transformed.
        heard = min(frames, math.ceil((len(samples) + FFT_SAMPLES) / HOP_SAMPLES))
        samples = F.pad(samples, (0, heard * HOP_SAMPLES - len(samples)))
        spectrum = torch.stft(
            samples, FFT_SAMPLES, HOP_SAMPLES, window=self.window, return_complex=True
        )[:, :heard]
        power = self.filters @ (spectrum.real.square() + spectrum.imag.square())
        decades = F.pad(power, (0, frames - heard)).clamp(min=_SILENCE).log10()
        return (torch.maximum(decades, decades.max() - _RANGE_DECADES) + 4) / 4


def _slaney_filters(bins: int) -> Tensor:
    """Triangles of equal area, on a scale that is linear below 1 kHz and logarithmic above."""
    knee_hz, knee_mel, log_step = 1000, 15, math.log(6.4) / 27
    nyquist = SAMPLE_RATE / 2
    top_mel = knee_mel + math.log(nyquist / knee_hz) / log_step
    mels = torch.linspace(0, top_mel, bins + 2, dtype=torch.float64)
    edges = torch.where(
        mels < knee_mel,
        mels * knee_hz / knee_mel,
        knee_hz * torch.exp((mels - knee_mel) * log_step),
    )
    hertz = torch.linspace(0, nyquist, FFT_SAMPLES // 2 + 1, dtype=torch.float64)
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    triangles = torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return (triangles.clamp(min=0) * 2 / (high - low)).float()
