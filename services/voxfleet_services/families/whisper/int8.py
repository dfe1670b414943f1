"""Whisper in int8, the default on a CPU. Once exported, it runs without torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.cpu import DecoderNetworks
from voxfleet_services.families.whisper.thinning import ThinnedPadding
from voxfleet_services.nn.config import FFT_SAMPLES, FRAMES_PER_POSITION, HOP_SAMPLES
from voxfleet_services.nn.onnx_model import Array, ExportedNetwork, export_once
from voxfleet_services.runtime import Runtime

_FORMAT = 2
_HANN_WINDOW = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)


class Int8Encoder:
    dtype = "int8"

    def __init__(self, checkpoint: Checkpoint, config: WhisperConfig, runtime: Runtime) -> None:
        path = exported_networks(checkpoint) / "encoder.onnx"
        self._network = ExportedNetwork(path, runtime.cores)
        positions = np.arange(config.max_source_positions)
        self._unthinned = ThinnedPadding(len(positions), positions, np.ones_like(positions))

    def warm_up(self) -> None:
        pass

    def encode_full(self, clips: Sequence[Array]) -> list[Array]:
        return [self.encode_thinned(samples, self._unthinned) for samples in clips]

    def encode_thinned(self, samples: Array, plan: ThinnedPadding) -> Array:
        frames = min(plan.stem_positions, self._unthinned.kept) * FRAMES_PER_POSITION
        power = _power_spectrum(samples, frames)
        [states] = self._network(power, plan.stem_rows, plan.positions, plan.score_bias)
        return states.astype(np.float16)


def _power_spectrum(samples: Array, frames: int) -> Array:
    """[frames, frequencies], as in `LogMel`. ONNX Runtime's own FFT is slow at this size."""
    padded = np.pad(samples, (0, frames * HOP_SAMPLES))[: frames * HOP_SAMPLES]
    centred = np.pad(padded, FFT_SAMPLES // 2, mode="reflect")
    windows = sliding_window_view(centred, FFT_SAMPLES)[::HOP_SAMPLES][:frames]
    spectrum = np.fft.rfft(windows * _HANN_WINDOW)
    power: Array = np.square(spectrum.real) + np.square(spectrum.imag)
    return power


def load_int8_decoder(checkpoint: Checkpoint, runtime: Runtime) -> DecoderNetworks:
    folder = exported_networks(checkpoint)
    text_decoder, output_layer, aligner = (
        ExportedNetwork(folder / f"{name}.onnx", runtime.cores)
        for name in ("text_decoder", "output_layer", "aligner")
    )
    tables = np.load(folder / "embeddings.npy", mmap_mode="r").view(np.ndarray)
    return DecoderNetworks("int8", text_decoder, output_layer, aligner, tables[0], tables[-1])


def exported_networks(checkpoint: Checkpoint) -> Path:
    return export_once(checkpoint, f"onnx-int8-{_FORMAT}", _export)


def _export(checkpoint: Checkpoint, folder: Path) -> None:
    from voxfleet_services.families.whisper.export import export_decoder, export_encoder

    export_decoder(checkpoint, folder)
    export_encoder(checkpoint, folder)
