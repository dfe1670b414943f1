"""The encoder stage: the probability that a clip ends where its speaker has finished."""

from collections.abc import Sequence

import kaldi_native_fbank as kaldi  # type: ignore[import-untyped]
import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import AudioClip
from voxfleet_services.nn.config import FFT_SAMPLES, FRAMES_PER_SECOND, HOP_SAMPLES
from voxfleet_services.nn.fbank import BINS, Floats
from voxfleet_services.nn.onnx_model import OnnxModel
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

_VARIANCE_EPSILON, _MIN_POWER = 1e-7, 1e-10
_DYNAMIC_RANGE_LOG10 = 8
_HANN = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)


class SmartTurnTower:
    variant = "always on the CPU"
    batch_size = 1

    def __init__(self, checkpoint: Checkpoint, name: str, window_s: int, runtime: Runtime) -> None:
        # It runs beside the ASR model or the LLM, where more threads would wait for each other.
        self._graph = OnnxModel(checkpoint, name, threads=1)
        shapes, frames = self._graph.input_shapes, window_s * FRAMES_PER_SECOND
        if [shape[1:] for shape in shapes.values()] != [[BINS, frames]]:
            raise SetupError(
                f"{name} in {checkpoint.source} should take one input of [batch, {BINS}, {frames}] "
                f"log-mel features, not {shapes}"
            )
        self._window_samples = window_s * SAMPLE_RATE
        self._filters = _mel_filters()
        self._heartbeat = runtime.heartbeat

    def warm_up(self) -> None:
        self.encode([AudioClip(np.zeros(SAMPLE_RATE, np.float32))])

    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        self._heartbeat.set()
        return [{"probability": self._graph.run(self.features(clip.samples))} for clip in clips]

    def features(self, samples: Floats) -> Floats:
        """[samples] -> [bins, frames]: Whisper's log-mel, of a window that ends with the clip.

        The padding goes in front, and counts in the normalisation, as it did in training.
        """
        audio = samples[-self._window_samples :]
        audio = np.pad(audio, (self._window_samples - len(audio), 0))
        audio = (audio - audio.mean()) / np.sqrt(audio.var() + _VARIANCE_EPSILON)
        centred = np.pad(audio, FFT_SAMPLES // 2, mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(centred, FFT_SAMPLES)[:-1:HOP_SAMPLES]
        power = np.abs(np.fft.rfft(frames * _HANN)) ** 2
        mel = np.einsum("bf,tf->bt", self._filters, power)  # BLAS would leave threads spinning.
        log_mel = np.log10(np.maximum(mel, _MIN_POWER))
        log_mel = np.maximum(log_mel, log_mel.max() - _DYNAMIC_RANGE_LOG10)
        return np.asarray((log_mel + 4) / 4, np.float32)


def _mel_filters() -> Floats:
    """[bins, frequencies]: those of `nn.logmel`, which needs torch."""
    frame, mel = kaldi.FrameExtractionOptions(), kaldi.MelBanksOptions()
    frame.round_to_power_of_two = False
    mel.num_bins, mel.low_freq, mel.is_librosa = BINS, 0, True
    return np.asarray(kaldi.MelBanks(mel, frame).get_matrix())
