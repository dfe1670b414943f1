"""Splits llm.pt in two: a plain Qwen2 over speech ids for the engine, and the remaining tables.

Text reaches that Qwen2 as embeddings. Neither engine supports a bias in the LM head, so the logits
processor adds it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveInt

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2.config import (
    LLM_FILE,
    QWEN_CONFIG_FILE,
    CosyVoice2Config,
    LlmConfig,
)
from voxfleet_services.llm.backbone import Backbone

STOP_IDS = 3
"""After the speech ids come the end of speech, an unused id and a request for more text."""

_PREFIXES = {
    "model.": "llm.model.model.",
    "model.embed_tokens.": "speech_embedding.",
    "lm_head.": "llm_decoder.",
}


class _QwenConfig(BaseModel):
    model_config = ConfigDict(extra="allow")

    model_type: Literal["qwen2"]
    hidden_size: PositiveInt
    vocab_size: PositiveInt


@dataclass(frozen=True)
class PromptTables:
    text: NDArray[np.float32]
    """[text ids, width]"""
    markers: NDArray[np.float32]
    """[2, width]: the start of the prompt, and the end of its text."""
    head_bias: NDArray[np.float32]


class Weights:
    def __init__(self, checkpoint: Checkpoint, config: LlmConfig) -> None:
        self._stored = replace(checkpoint, config_name=QWEN_CONFIG_FILE, weight_names=(LLM_FILE,))
        self._qwen = checkpoint.read_config(_QwenConfig, QWEN_CONFIG_FILE)
        self._speech_ids = config.speech_token_size + STOP_IDS

    @property
    def backbone(self) -> Backbone:
        config = self._qwen.model_dump(exclude={"torch_dtype"}) | {
            "vocab_size": self._speech_ids,
            "tie_word_embeddings": False,
            # Here Qwen's ids for these would be speech tokens.
            "bos_token_id": None,
            "eos_token_id": None,
            "pad_token_id": None,
        }
        return Backbone(self._stored, config, _PREFIXES)

    def tables(self) -> PromptTables:
        """Memory-mapped from an export, so that start-up reads neither llm.pt nor every row."""
        folder = self._stored.derived("tables-1", self._export_tables)
        return PromptTables(**{path.stem: np.load(path, "r") for path in folder.glob("*.npy")})

    def table_shapes(self) -> dict[str, Sequence[int]]:
        """By their stored names, in the order of `PromptTables`."""
        return {
            "llm.model.model.embed_tokens.weight": (self._qwen.vocab_size, self._qwen.hidden_size),
            "llm_embedding.weight": (2, self._qwen.hidden_size),
            "llm_decoder.bias": (self._speech_ids,),
        }

    def _export_tables(self, folder: Path) -> None:
        shapes = self.table_shapes()
        stored = self._stored.tensors(shapes)
        for field, name in zip(fields(PromptTables), shapes, strict=True):
            np.save(folder / field.name, stored[name].detach().float().numpy())


def export_speech_model(checkpoint: Checkpoint) -> None:
    """Run the exports that the first load would otherwise wait for."""
    weights = Weights(checkpoint, CosyVoice2Config.read(checkpoint).llm)
    weights.backbone.loadable_folder()
    weights.tables()
