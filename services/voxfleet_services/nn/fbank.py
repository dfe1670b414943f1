"""Kaldi's filter bank features, which speaker embedding models take. This needs no torch."""

import kaldi_native_fbank as kaldi  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

from voxfleet_shared.messages import SAMPLE_RATE

Floats = NDArray[np.float32]

BINS = 80


def kaldi_fbank(samples: Floats, window: str = "povey") -> Floats:
    """[samples] -> [frames, bins]"""
    options = kaldi.FbankOptions()
    options.frame_opts.dither = 0
    options.frame_opts.window_type = window
    options.mel_opts.num_bins = BINS
    fbank = kaldi.OnlineFbank(options)
    fbank.accept_waveform(SAMPLE_RATE, samples.tolist())
    return np.stack([fbank.get_frame(index) for index in range(fbank.num_frames_ready)])
