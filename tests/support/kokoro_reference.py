"""Kokoro's published graph in ONNX Runtime, and how far other audio is from its own."""

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from transformers.audio_utils import mel_filter_bank

_FFT, _HOP, _RANGE_DB = 1024, 256, 70


class PublishedKokoro:
    def __init__(self, model, threads=0):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(model, options)

    def __call__(self, phonemes, style, speed=1):
        inputs = {"input_ids": [[0, *phonemes, 0]], "style": style[None], "speed": [speed]}
        return self._session.run(None, inputs)[0][0]


def log_mel_distance(samples, reference):
    """In dB: the RMS difference over 80 mel bands, averaged over frames."""
    filters = mel_filter_bank(_FFT // 2 + 1, 80, 0, 12_000, 24_000, "slaney", "slaney")
    frames = sliding_window_view(np.stack([samples, reference]), _FFT, axis=1)[:, ::_HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FFT))) ** 2 @ filters
    ours, theirs = 10 * np.log10(np.maximum(power, power[1].max() * 10 ** (-_RANGE_DB / 10)))
    return np.sqrt(np.square(ours - theirs).mean(axis=1)).mean()
