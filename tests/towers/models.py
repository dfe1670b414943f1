"""The five reference checkpoints, and altered copies of them."""

import functools
import json
import shutil
from dataclasses import dataclass, field, replace

import pytest
from safetensors.torch import load_file, save_file

from tests.support import reference
from tests.support.needs import reference_cases, references
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.dots.config import DotsConfig
from voxfleet_services.families.dots.tower import DotsTower
from voxfleet_services.families.funaudiochat.config import FunAudioChatConfig
from voxfleet_services.families.funaudiochat.tower import FunAudioChatTower
from voxfleet_services.families.moss.config import MossConfig
from voxfleet_services.families.moss.tower import MossTower
from voxfleet_services.families.ultravox.config import UltravoxConfig
from voxfleet_services.families.ultravox.tower import UltravoxTower
from voxfleet_services.family import AudioClip
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores


@dataclass(frozen=True, eq=False)
class Model:
    family: str
    tower_class: type
    config_class: type
    folder: str = "checkpoint"
    parts: dict = field(default_factory=dict)
    cases_key: str = "cases"

    def __str__(self):
        return self.family + self.folder.removeprefix("checkpoint")

    def checkpoint(self):
        root = references(self.family)
        parts = {role: _at(root / folder) for role, folder in self.parts.items()}
        return replace(_at(root / self.folder), parts=parts)

    def copy(self, folder, changes=None):
        """A checkpoint that may be written to, with `changes` merged into its config.json."""
        original = self.checkpoint()
        for path in filter(lambda each: each.is_file(), original.folder.iterdir()):
            shutil.copyfile(path, folder / path.name)
        config = _merged(original.read_json("config.json"), changes or {})
        (folder / "config.json").write_text(json.dumps(config))
        return replace(original, folder=folder)

    def load(self, checkpoint=None, **runtime):
        # On networks this small, a second thread only waits for the first.
        return self.tower_class(checkpoint or self.checkpoint(), Runtime(cores=Cores(1), **runtime))

    def clips(self):
        """By the name of their embeddings, which several cases may share."""
        references(self.family)
        return _clips(self.family, self.cases_key)

    def expected(self, name):
        references(self.family)
        return reference.expected(self.family)[name]


_QWEN = {"decoder": "checkpoint/text_model"}

MOSS = Model("moss", MossTower, MossConfig)
ULTRAVOX = Model("ultravox", UltravoxTower, UltravoxConfig, parts=_QWEN)
OLD_ULTRAVOX = replace(
    ULTRAVOX,
    folder="checkpoint_ln_post",
    parts=_QWEN | {"tower": "checkpoint_ln_post/whisper"},
    cases_key="ln_post_cases",
)
FUN = Model("funaudiochat", FunAudioChatTower, FunAudioChatConfig)
DOTS = Model("dots", DotsTower, DotsConfig)
MODELS = [MOSS, ULTRAVOX, OLD_ULTRAVOX, FUN, DOTS]

each_model = pytest.mark.parametrize("model", MODELS, ids=str)


def every_case():
    return [
        pytest.param(model, *case.values, id=f"{model}-{case.id}")
        for model in MODELS
        for case in reference_cases(model.family, model.cases_key)
    ]


def clips_of(family, case):
    audios = case["audios"] if "audios" in case else [case | case["audio"]]
    return {audio["embeddings"]: AudioClip(reference.samples(family, audio)) for audio in audios}


def embeddings(tower, clips):
    return [result["embeddings"] for result in tower.encode(list(clips))]


def rewrite_tensors(checkpoint, change):
    for path in checkpoint.folder.glob("*.safetensors"):
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        save_file(change(tensors), path)


@functools.cache
def _clips(family, key):
    plain = [case for case in reference.cases(family)[key] if "config_override" not in case]
    return {name: clip for case in plain for name, clip in clips_of(family, case).items()}


def _at(folder):
    return Checkpoint(folder, folder.name, cache_dir=None)


def _merged(old, new):
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
