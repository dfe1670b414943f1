"""CosyVoice2's vocoder stage: the front end and the synthesizer, in the role's terms."""

import numpy as np
import safetensors.numpy

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import OUTPUT_RATE
from voxfleet_services.families.cosyvoice2.frontend import VoiceEncoder
from voxfleet_services.families.cosyvoice2.synthesis import Synthesizer
from voxfleet_services.runtime import Runtime
from voxfleet_shared.bus.tensors import Tensors
from voxfleet_shared.speech import HopTask, Sound


class CosyVoice2Vocoder:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._encoder = VoiceEncoder(checkpoint, runtime)
        self._synthesizer = Synthesizer(checkpoint, runtime)
        self.variant = self._synthesizer.variant

    def warm_up(self) -> None:
        self._encoder.warm_up()
        self._synthesizer.warm_up()

    def enrol(self, sample: Tensors) -> Tensors:
        voice = self._encoder.encode(sample["samples_16k"], sample["samples_24k"])
        return {name: np.ascontiguousarray(tensor) for name, tensor in voice.items()}

    def hop(self, task: HopTask, voice: Tensors) -> Sound:
        needed = self._synthesizer.first_tokens_needed(voice)
        if not task.is_last and len(task.tokens) < needed:
            return Sound(pcm=b"", rate=OUTPUT_RATE, tokens_needed=needed)
        state = safetensors.numpy.load(task.state) if task.state else None
        hop = self._synthesizer.hop(voice, task.tokens, state, task.is_last, task.seed)
        return Sound.of(
            hop.samples, OUTPUT_RATE, safetensors.numpy.save(hop.state), hop.tokens_needed
        )
