"""The spectrograms that the speech tokenizer and the flow take of a voice's clip."""

import torch
import torch.nn.functional as F  # noqa: N812

from voxfleet_services.families.cosyvoice2.config import MelConfig
from voxfleet_services.nn.fbank import Floats
from voxfleet_services.nn.logmel import HOP_SAMPLES, LogMel, slaney_filters

_TOKENIZER_BINS = 128
_POWER_FLOOR = 1e-9
_MAGNITUDE_FLOOR = 1e-5


def tokenizer_mel(samples_16k: Floats) -> Floats:
    """Whisper's, of whole hops and without the padding to 30 s: [bins, frames]"""
    log_mel = LogMel(_TOKENIZER_BINS)
    mel: Floats = log_mel(torch.tensor(samples_16k), len(samples_16k) // HOP_SAMPLES).numpy()
    return mel


def flow_mel(samples_24k: Floats, config: MelConfig) -> Floats:
    """The kind that the flow continues and the vocoder renders: [frames, bins]"""
    margin = (config.n_fft - config.hop_size) // 2
    padded = F.pad(torch.tensor(samples_24k)[None], (margin, margin), mode="reflect")[0]
    frames = padded.unfold(0, config.n_fft, config.hop_size)
    spectrum = torch.fft.rfft(frames * torch.hann_window(config.n_fft))
    magnitudes = (spectrum.real.square() + spectrum.imag.square() + _POWER_FLOOR).sqrt()
    filters = slaney_filters(config.num_mels, config.sampling_rate, config.n_fft, config.fmax)
    bands = magnitudes @ filters.T
    mel: Floats = bands.clamp(min=_MAGNITUDE_FLOOR).log().numpy()
    return mel
