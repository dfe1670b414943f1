"""Runs a model's logits function inside vLLM's core, once a step for the whole batch."""

import pickle
from dataclasses import dataclass
from typing import Any

import torch
from vllm.sampling_params import SamplingParams
from vllm.v1.sample.logits_processor import BatchUpdate, LogitsProcessor, process_dict_updates

from voxfleet_services.engines.logits import Draft, LogitsFunction
from voxfleet_services.engines.vllm.launch import LOGITS_FUNCTION


@dataclass(frozen=True)
class _Row:
    sampling: SamplingParams
    prompt: list[int] | None
    made: list[int]
    """vLLM's own list, which grows. To vLLM, a reply that is continued is part of the prompt."""

    @property
    def draft(self) -> Draft:
        given = self.sampling.extra_args
        greedy = self.sampling.temperature == 0
        return Draft(given["generated"] + self.made, given["arguments"], greedy)


class FunctionProcessor(LogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
        # The worker that started this process pickled it. No model's files are unpickled here.
        make = pickle.loads(bytes.fromhex(vllm_config.additional_config[LOGITS_FUNCTION]))
        self._function: LogitsFunction = make(device)
        self._rows: dict[int, _Row] = {}

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: BatchUpdate | None) -> None:
        process_dict_updates(self._rows, batch_update, _Row)

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        return self._function(logits, [self._rows[index].draft for index in range(len(logits))])
