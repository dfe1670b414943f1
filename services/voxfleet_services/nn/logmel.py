"""Whisper's log-mel spectrogram."""

import math

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.nn.config import FFT_SAMPLES, HOP_SAMPLES
from voxfleet_shared.messages import SAMPLE_RATE

_MIN_POWER = 1e-10
_DYNAMIC_RANGE_LOG10 = 8
_BLOCK_FRAMES = 3000


class LogMel(nn.Module):
    window: Tensor
    filters: Tensor

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(FFT_SAMPLES))
        self.register_buffer("filters", slaney_filters(bins, SAMPLE_RATE, FFT_SAMPLES))

    def forward(self, samples: Tensor, frames: int, keep: int | None = None) -> Tensor:
        """[samples] -> [bins, frames], as if the samples were padded with zeros to fill them.

        `keep` returns only that many frames. The rest still count toward the floor.
        """
        # Frames that see only padding are all alike, so they are not transformed.
        audio_frames = min(frames, math.ceil((len(samples) + FFT_SAMPLES) / HOP_SAMPLES))
        samples = F.pad(samples, (0, audio_frames * HOP_SAMPLES - len(samples)))
        centred = F.pad(samples[None], (FFT_SAMPLES // 2,) * 2, mode="reflect")[0]
        # A spectrum is many times the size of its audio, so a long one is never held whole.
        blocks = centred.unfold(0, FFT_SAMPLES, HOP_SAMPLES)[:audio_frames].split(_BLOCK_FRAMES)
        log_mel = torch.cat([self._log_mel(block) for block in blocks], dim=1)
        return self.normalise(log_mel, (frames if keep is None else keep) - audio_frames)

    def filter(self, power: Tensor) -> Tensor:
        """[frequencies, frames] -> [bins, frames]"""
        return (self.filters @ power).clamp(min=_MIN_POWER).log10()

    def normalise(self, log_mel: Tensor, silent: int = 0) -> Tensor:
        """`silent` frames are added at the end, or frames are removed if it is negative."""
        floor = log_mel.max() - _DYNAMIC_RANGE_LOG10
        log_mel = F.pad(log_mel, (0, silent), value=math.log10(_MIN_POWER))
        return log_mel.clamp_(min=floor).add_(4).div_(4)

    def _log_mel(self, frames: Tensor) -> Tensor:
        """[frames, samples] -> [bins, frames]"""
        spectrum = torch.fft.rfft(frames * self.window).T
        return self.filter(spectrum.real.square() + spectrum.imag.square())


def slaney_filters(bins: int, rate: int, fft_samples: int, top_hz: float | None = None) -> Tensor:
    """Triangles of equal area, on a scale that is linear below 1 kHz and logarithmic above."""
    knee_hz, knee_mel, log_step = 1000, 15, math.log(6.4) / 27
    nyquist = rate / 2
    top_mel = knee_mel + math.log((top_hz or nyquist) / knee_hz) / log_step
    mels = torch.linspace(0, top_mel, bins + 2, dtype=torch.float64)
    edges = torch.where(
        mels < knee_mel,
        mels * knee_hz / knee_mel,
        knee_hz * torch.exp((mels - knee_mel) * log_step),
    )
    hertz = torch.linspace(0, nyquist, fft_samples // 2 + 1, dtype=torch.float64)
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    triangles = torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
    return (triangles.clamp(min=0) * 2 / (high - low)).float()
