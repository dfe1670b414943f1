"""CosyVoice2's vocoder stage: the front end and the synthesizer, in the role's terms."""

from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import OUTPUT_RATE
from voxfleet_services.families.cosyvoice2.frontend import VoiceEncoder
from voxfleet_services.families.cosyvoice2.synthesis import HopRequest, Synthesizer
from voxfleet_services.runtime import Runtime
from voxfleet_shared.speech import AudioChunk, VocodeTask
from voxfleet_shared.tensor_format import Tensors


class CosyVoice2Vocoder:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._encoder = VoiceEncoder(checkpoint, runtime)
        self._synthesizer = Synthesizer(checkpoint, runtime)
        self.variant = self._synthesizer.variant
        self.batch_size = self._synthesizer.batch_size

    def warm_up(self) -> None:
        self._encoder.warm_up()
        self._synthesizer.warm_up()

    def enrol(self, sample: Tensors) -> Tensors:
        voice = self._encoder.encode(sample["samples_16k"], sample["samples_24k"])
        return {name: np.ascontiguousarray(tensor) for name, tensor in voice.items()}

    def hops(self, batch: Sequence[tuple[VocodeTask, Tensors]]) -> list[AudioChunk]:
        sounds: dict[int, AudioChunk] = {}
        requests: dict[int, HopRequest] = {}
        for at, (task, voice) in enumerate(batch):
            needed = self._synthesizer.first_tokens_needed(voice)
            if not task.is_last and len(task.tokens) < needed:
                sounds[at] = AudioChunk(pcm=b"", rate=OUTPUT_RATE, tokens_needed=needed)
            else:
                state = safetensors.numpy.load(task.state) if task.state else None
                requests[at] = HopRequest(voice, task.tokens, state, task.is_last, task.seed)
        for at, hop in zip(requests, self._synthesizer.hops([*requests.values()]), strict=True):
            packed = safetensors.numpy.save(hop.state)
            sounds[at] = AudioChunk.of(hop.samples, OUTPUT_RATE, packed, hop.tokens_needed)
        return [sounds[at] for at in range(len(batch))]
