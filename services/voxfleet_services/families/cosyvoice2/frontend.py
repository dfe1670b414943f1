"""Reduces a clip of someone speaking to a voice. This is done once, and always on the CPU."""

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import (
    FRAMES_PER_TOKEN,
    OUTPUT_RATE,
    SPEAKER_FILE,
    SPEECH_TOKENIZER_FILE,
    CosyVoice2Config,
)
from voxfleet_services.families.cosyvoice2.features import flow_mel, tokenizer_mel
from voxfleet_services.nn.fbank import Floats, kaldi_fbank
from voxfleet_services.nn.graph import Graph
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

MIN_SECONDS = 0.5
"""The speaker's vector is made of statistics over time, which a few frames do not have."""
MAX_SECONDS = 30
"""The speech tokenizer's window."""


class VoiceEncoder:
    batch_size = 1
    variant = "float32"

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._mel_config = CosyVoice2Config.read(checkpoint).feat_extractor
        self._tokenizer = Graph(checkpoint, SPEECH_TOKENIZER_FILE, runtime)
        self._speaker = Graph(checkpoint, SPEAKER_FILE, runtime)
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
        tokens = self._tokenize(samples_16k)
        mel = flow_mel(samples_24k, self._mel_config)
        count = min(len(tokens), len(mel) // FRAMES_PER_TOKEN)
        return {
            "tokens": tokens[:count],
            "mel": mel[: count * FRAMES_PER_TOKEN],
            "speaker": self._identify(samples_16k),
        }

    def _tokenize(self, samples_16k: Floats) -> NDArray[np.int32]:
        mel = tokenizer_mel(samples_16k)
        return self._tokenizer.run(mel, np.array(mel.shape[1], np.int32)).astype(np.int32)

    def _identify(self, samples_16k: Floats) -> Floats:
        fbank = kaldi_fbank(samples_16k)
        return self._speaker.run(fbank - fbank.mean(axis=0))
