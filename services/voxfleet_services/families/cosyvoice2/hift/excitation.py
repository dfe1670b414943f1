"""The buzz and hiss that the vocoder filters into speech."""

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.families.cosyvoice2.config import (
    MEL_BINS,
    OUTPUT_RATE,
    SAMPLES_PER_FRAME,
    HiftConfig,
)
from voxfleet_services.families.cosyvoice2.hift.weight_norm import unfolded

_PITCH_LAYERS = 5


class PitchPredictor(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.condnet = nn.Sequential()
        for inputs in (MEL_BINS, *[width] * (_PITCH_LAYERS - 1)):
            self.condnet.append(unfolded(nn.Conv1d(inputs, width, 3, padding=1)))
            self.condnet.append(nn.ELU())
        self.classifier = nn.Linear(width, 1)

    def forward(self, mel: Tensor) -> Tensor:
        """[frames, bins] -> [frames], in hertz"""
        hertz: Tensor = self.classifier(self.condnet(mel.T).T)
        return hertz[:, 0].abs()


class HarmonicSource(nn.Module):
    def __init__(self, config: HiftConfig) -> None:
        super().__init__()
        self.tones = 1 + config.nb_harmonics
        self.l_linear = nn.Linear(self.tones, 1)
        self._config = config

    def forward(self, hertz: Tensor, noise: Tensor) -> Tensor:
        """[frames] and standard normal [samples, tones] -> [samples]"""
        config = self._config
        voiced = (hertz > config.nsf_voiced_threshold).repeat_interleave(SAMPLES_PER_FRAME)
        buzz = config.nsf_alpha * self._sines(hertz) + config.nsf_sigma * noise
        hiss = config.nsf_alpha / 3 * noise
        merged: Tensor = self.l_linear(torch.where(voiced[:, None], buzz, hiss))
        return merged[:, 0].tanh()

    def _sines(self, hertz: Tensor) -> Tensor:
        """[frames] -> [samples, tones]"""
        multiples = torch.arange(1, self.tones + 1, device=hertz.device)
        # A phase passes 100,000 radians within seconds, where float32 steps by a hundredth.
        cycles_per_sample = (multiples[:, None] * hertz.double() / OUTPUT_RATE) % 1
        at_frames = 2 * torch.pi * SAMPLES_PER_FRAME * cycles_per_sample.cumsum(dim=1)
        phases = F.interpolate(at_frames[None], len(hertz) * SAMPLES_PER_FRAME, mode="linear")[0]
        return phases.sin_().float().T
