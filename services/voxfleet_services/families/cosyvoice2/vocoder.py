"""CosyVoice2's vocoder stage: adapts the voice encoder and the synthesiser to the role."""

from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import OUTPUT_RATE
from voxfleet_services.families.cosyvoice2.frontend import VoiceEncoder
from voxfleet_services.families.cosyvoice2.synthesis import Synthesiser, TokenChunk
from voxfleet_services.runtime import Runtime
from voxfleet_shared.speech import AudioChunk, VocodeTask
from voxfleet_shared.tensor_format import Tensors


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
        for index, chunk in zip(
            requests, self._synthesiser.synthesise([*requests.values()]), strict=True
        ):
            packed = safetensors.numpy.save(chunk.state)
            audio[index] = AudioChunk.of(chunk.samples, OUTPUT_RATE, packed, chunk.tokens_needed)
        return [audio[index] for index in range(len(batch))]
