"""The LLM backbone of a checkpoint, and its export to a folder that an engine can load."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_shared.errors import SetupError

ARCHITECTURES = {
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
}
"""The architectures that both engines run."""

DEFAULT_WIDTH = 4096
"""A nested configuration leaves out the sizes that are its architecture's defaults."""

_DEFAULT_CONTEXT = 32_768
_SHARD_VALUES = 1 << 30

Shapes = dict[str, Sequence[int]]


@dataclass(frozen=True)
class Backbone:
    checkpoint: Checkpoint
    config: Mapping[str, Any]
    prefixes: Mapping[str, str] = field(default_factory=dict)
    """Maps the standard prefixes, `model.` and `lm_head.`, to those of a nested backbone.

    The longest matching prefix wins.
    """
    vllm_args: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def whole(cls, checkpoint: Checkpoint, **vllm_args: Any) -> Self:
        return cls(checkpoint, checkpoint.read_json("config.json"), vllm_args=vllm_args)

    @classmethod
    def nested(cls, checkpoint: Checkpoint, body: str, head: str) -> Self:
        """A backbone inside a multimodal checkpoint, whose `text_config` describes it."""
        if part := checkpoint.parts.get("text_config"):
            config: Any = part.read_json("config.json")
        else:
            config = checkpoint.read_json("config.json").get("text_config")
        if not isinstance(config, dict) or config.get("model_type") not in ARCHITECTURES:
            raise SetupError(
                f"the config.json of {checkpoint.source} needs a text_config whose model_type is "
                f"one of {', '.join(ARCHITECTURES)}"
            )
        return cls(checkpoint, config, {"model.": body, "lm_head.": head})

    @property
    def width(self) -> int:
        return int(self.config.get("hidden_size", DEFAULT_WIDTH))

    @property
    def vocabulary_size(self) -> int:
        return self._required_int("vocab_size")

    def context(self, configured: int | None) -> int:
        limit = self._required_int("max_position_embeddings")
        if configured and configured > limit:
            raise SetupError(f"context is {configured}, but {self.checkpoint.source} has {limit}")
        return configured or min(limit, _DEFAULT_CONTEXT)

    def shapes(self) -> Shapes:
        """The shapes of the tensors that the config implies, by their standard names."""
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(
                AutoConfig.for_model(**self._standalone_config())
            )  # type: ignore[no-untyped-call]
        return {name: tensor.shape for name, tensor in model.named_parameters()}

    def stored_name(self, name: str) -> str:
        standard = max(filter(name.startswith, self.prefixes), key=len, default="")
        return self.prefixes.get(standard, standard) + name.removeprefix(standard)

    def loadable_folder(self) -> Path:
        """A nested backbone is exported once, so that no engine needs to know its prefixes."""
        if self.prefixes:
            return self.checkpoint.derived("decoder-1", self._export)
        is_standard = self.config.get("model_type") in ARCHITECTURES
        if is_standard and "quantization_config" not in self.config:
            self.checkpoint.require(self.shapes())
        return self.checkpoint.folder

    def _required_int(self, key: str) -> int:
        if not isinstance(size := self.config.get(key), int):
            raise SetupError(f"the config.json of {self.checkpoint.source} lacks {key}")
        return size

    def _standalone_config(self) -> dict[str, Any]:
        config = {key: value for key, value in self.config.items() if key != "auto_map"}
        return config | {"architectures": [ARCHITECTURES[config["model_type"]]]}

    def _export(self, folder: Path) -> None:
        from safetensors.torch import save_file

        weight_map: dict[str, str] = {}
        for number, shard in enumerate(_shards(self.shapes())):
            stored = self.checkpoint.tensors({self.stored_name(n): s for n, s in shard.items()})
            file = f"model-{number}.safetensors"
            tensors = {name: stored[self.stored_name(name)] for name in shard}
            save_file(tensors, folder / file, {"format": "pt"})
            weight_map |= dict.fromkeys(shard, file)
        dtype = str(next(iter(tensors.values())).dtype).removeprefix("torch.")
        (folder / "config.json").write_text(
            json.dumps(self._standalone_config() | {"dtype": dtype})
        )
        index = {"metadata": {}, "weight_map": weight_map}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def _shards(shapes: Shapes) -> Iterator[Shapes]:
    """Split the tensors into shards that fit in memory."""
    shard: Shapes = {}
    for name, shape in shapes.items():
        if sum(map(math.prod, shard.values())) >= _SHARD_VALUES:
            yield shard
            shard = {}
        shard[name] = shape
    yield shard
