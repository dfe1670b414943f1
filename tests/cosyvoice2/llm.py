"""The reference cases of the LLM, as tasks."""

from dataclasses import dataclass, replace

import numpy as np

from tests.cosyvoice2 import model
from voxfleet_services.families.cosyvoice2.llm.model import CosyVoice2SpeechModel
from voxfleet_shared.speech import SpeechTokensTask

CASES = ["zero_shot", "cross_lingual", "instruct", "repeat"]


def load(cache_dir):
    return CosyVoice2SpeechModel(replace(model.checkpoint(), cache_dir=cache_dir))


def case(name):
    return model.cases()["lm"][name]


def task(name, **changes):
    given = case(name)
    fields = {"text": given["text"], "voice": "voice", "seed": 0}
    if given["mode"] != "cross_lingual":
        fields["transcript"] = model.cases()["voice"]["transcript"]
    if given["mode"] == "instruct":
        fields["instructions"] = given["prompt_text"].removesuffix("<|endofprompt|>")
    return SpeechTokensTask(**fields | changes)


def prompt(speech_model, name, **changes):
    return speech_model.build_prompt(task(name, **changes), model.expected("voice.tokens").tolist())


@dataclass
class Recorder:
    """Wraps a logits processor, in whichever process, and saves its result when asked."""

    factory: object
    processor: object = None

    def on(self, device):
        return replace(self, processor=self.factory(device))

    def __call__(self, logits, states):
        processed = self.processor(logits, states)
        for row, state in zip(processed, states, strict=True):
            if path := state.arguments.get("save_to"):
                np.save(path, row.numpy())
        return processed
