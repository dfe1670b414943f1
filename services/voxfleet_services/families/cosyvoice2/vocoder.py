"""CosyVoice2's vocoder stage: enrols voices, and passes token chunks to the synthesiser."""

from collections.abc import Sequence

import numpy as np
import safetensors.numpy
import torch
import torch.nn.functional as F  # noqa: N812

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import (
    FRAMES_PER_TOKEN,
    OUTPUT_RATE,
    SPEAKER_FILE,
    SPEECH_TOKENIZER_FILE,
    CosyVoice2Config,
    MelConfig,
)
from voxfleet_services.families.cosyvoice2.synthesis import Synthesiser, TokenChunk
from voxfleet_services.nn.config import HOP_SAMPLES
from voxfleet_services.nn.fbank import Floats, kaldi_fbank
from voxfleet_services.nn.logmel import LogMel, slaney_filters
from voxfleet_services.nn.onnx_model import OnnxModel
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.speech import AudioChunk, VocodeTask
from voxfleet_shared.tensor_format import Tensors

_TOKENIZER_BINS = 128
_POWER_FLOOR = 1e-9
_MAGNITUDE_FLOOR = 1e-5

MIN_SECONDS = 0.5
"""The speaker embedding pools statistics over time, which needs more than a few frames."""
MAX_SECONDS = 30
"""The speech tokenizer's window."""


def tokenizer_mel(samples_16k: Floats) -> Floats:
    """Whisper's log-mel, without partial frames or the padding to 30 s: [bins, frames]"""
    log_mel = LogMel(_TOKENIZER_BINS)
    mel: Floats = log_mel(torch.tensor(samples_16k), len(samples_16k) // HOP_SAMPLES).numpy()
    return mel


def flow_mel(samples_24k: Floats, config: MelConfig) -> Floats:
    """The mel spectrogram that the flow continues and HiFT vocodes: [frames, bins]"""
    margin = (config.n_fft - config.hop_size) // 2
    padded = F.pad(torch.tensor(samples_24k)[None], (margin, margin), mode="reflect")[0]
    frames = padded.unfold(0, config.n_fft, config.hop_size)
    spectrum = torch.fft.rfft(frames * torch.hann_window(config.n_fft))
    magnitudes = (spectrum.real.square() + spectrum.imag.square() + _POWER_FLOOR).sqrt()
    filters = slaney_filters(config.num_mels, config.sampling_rate, config.n_fft, config.fmax)
    bands = magnitudes @ filters.T
    mel: Floats = bands.clamp(min=_MAGNITUDE_FLOOR).log().numpy()
    return mel


class VoiceEncoder:
    """Encodes reference audio as a voice. This is done once for each, and always on the CPU."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._mel_config = CosyVoice2Config.read(checkpoint).feat_extractor
        self._tokenizer = OnnxModel(checkpoint, SPEECH_TOKENIZER_FILE, runtime.cores.max_threads)
        self._speaker = OnnxModel(checkpoint, SPEAKER_FILE, runtime.cores.max_threads)
        self._runtime = runtime

    def warm_up(self) -> None:
        self.encode(np.zeros(SAMPLE_RATE, np.float32), np.zeros(OUTPUT_RATE, np.float32))

    def encode(self, samples_16k: Floats, samples_24k: Floats) -> Tensors:
        """One clip at two rates -> `tokens`, `mel` with two frames for each, and `speaker`."""
        seconds = len(samples_16k) / SAMPLE_RATE
        if not MIN_SECONDS <= seconds <= MAX_SECONDS:
            raise InvalidRequestError(
                f"a voice's clip should last from {MIN_SECONDS} to {MAX_SECONDS} s, "
                f"not {seconds:g} s",
                code="invalid_audio",
            )
        self._runtime.between_steps()
        log_mel = tokenizer_mel(samples_16k)
        tokens = self._tokenizer.run(log_mel, np.array(log_mel.shape[1], np.int32)).astype(np.int32)
        fbank = kaldi_fbank(samples_16k)
        mel = flow_mel(samples_24k, self._mel_config)
        count = min(len(tokens), len(mel) // FRAMES_PER_TOKEN)
        return {
            "tokens": tokens[:count],
            "mel": mel[: count * FRAMES_PER_TOKEN],
            "speaker": self._speaker.run(fbank - fbank.mean(axis=0)),
        }


class CosyVoice2Vocoder:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._encoder = VoiceEncoder(checkpoint, runtime)
        self._synthesiser = Synthesiser(checkpoint, runtime)
        self.variant = self._synthesiser.variant
        self.batch_size = self._synthesiser.batch_size

    def warm_up(self) -> None:
        self._encoder.warm_up()
        self._synthesiser.warm_up()

    def enrol(self, sample: Tensors) -> Tensors:
        voice = self._encoder.encode(sample["samples_16k"], sample["samples_24k"])
        return {name: np.ascontiguousarray(tensor) for name, tensor in voice.items()}

    def vocode(self, batch: Sequence[tuple[VocodeTask, Tensors]]) -> list[AudioChunk]:
        audio: dict[int, AudioChunk] = {}
        requests: dict[int, TokenChunk] = {}
        for index, (task, voice) in enumerate(batch):
            needed = self._synthesiser.first_tokens_needed(voice)
            if not task.is_last and len(task.tokens) < needed:
                audio[index] = AudioChunk(pcm=b"", rate=OUTPUT_RATE, tokens_needed=needed)
            else:
                state = safetensors.numpy.load(task.state) if task.state else None
                requests[index] = TokenChunk(voice, task.tokens, state, task.is_last, task.seed)
        chunks = self._synthesiser.synthesise([*requests.values()])
        for index, chunk in zip(requests, chunks, strict=True):
            packed = safetensors.numpy.save(chunk.state)
            audio[index] = AudioChunk.of(chunk.samples, OUTPUT_RATE, packed, chunk.tokens_needed)
        return [audio[index] for index in range(len(batch))]
