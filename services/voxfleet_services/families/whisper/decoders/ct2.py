"""The decoder in CTranslate2, for GPUs. It also runs on a CPU, where the tests check it."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np

from voxfleet_services.families.whisper.decoders.decoder import (
    DecodingResult,
    Indices,
    States,
    positions_in,
)
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.devices import CUBLAS, gpu_index, packaged_cublas, system_library
from voxfleet_shared.errors import SetupError


class CTranslate2Decoder:
    def __init__(self, folder: Path, tokenizer: WhisperTokenizer, runtime: Runtime) -> None:
        self._tokenizer = tokenizer
        device = "cpu" if runtime.on_cpu else "cuda"
        if not runtime.on_cpu:
            _preload_cublas()
        supported = ctranslate2.get_supported_compute_types(device, gpu_index(runtime.device))
        automatic = "float16" if "float16" in supported else "float32"
        self.variant = automatic if runtime.dtype == "auto" else runtime.dtype
        if self.variant not in supported:
            usable = sorted(each for each in supported if "_" not in each and each != "int16")
            raise SetupError(
                f"Whisper's decoder cannot use {self.variant} on {runtime.device}; choose "
                f"{' or '.join(usable)}, or set dtype for the encoder's role alone"
            )
        self._model = ctranslate2.models.Whisper(
            str(folder),
            device=device,
            device_index=gpu_index(runtime.device),
            compute_type=self.variant,
            intra_threads=1,
        )

    def load_states(self, states: States, repeats: Indices) -> States:
        return states if len(states) == repeats.sum() else states.repeat(repeats, axis=0)

    def detect_language(self, window: States, positions: Indices | None = None) -> dict[str, float]:
        states = window if positions is None else window[positions]
        if len(states) == self._model.n_mels:  # It would be taken for a spectrogram.
            states = states[1:]
        [found] = self._model.detect_language(_view([states]))
        return {self._tokenizer.language_of(token): probability for token, probability in found}

    def generate(
        self,
        windows: Sequence[States],
        prompts: Sequence[list[int]],
        max_tokens: int,
        temperature: float,
    ) -> list[DecodingResult]:
        results = self._model.generate(
            _view(windows),
            prompts,
            beam_size=1,
            # CTranslate2 generates up to half of this, and up to what the prompt leaves of it.
            max_length=max(2 * max_tokens, max_tokens + len(prompts[0])),
            sampling_topk=0 if temperature else 1,
            sampling_temperature=temperature or 1,
            length_penalty=0,
            return_scores=True,
            return_no_speech_prob=True,
        )
        return [
            DecodingResult(
                tokens=result.sequences_ids[0],
                avg_logprob=result.scores[0] / (len(result.sequences_ids[0]) + 1),
                no_speech_prob=result.no_speech_prob,
            )
            for result in results
        ]

    def align(
        self, window: States, prefix: list[int], tokens: list[int], seconds: float
    ) -> list[float]:
        rows, columns = np.array(self._align(window, prefix, tokens, seconds).alignments).T
        first_columns = np.searchsorted(rows, np.arange(len(tokens) + 1)).clip(max=len(rows) - 1)
        return list(map(float, columns[first_columns].clip(min=0) / POSITIONS_PER_SECOND))

    def score(self, window: States, prefix: list[int], tokens: list[int]) -> list[float]:
        return list(self._align(window, prefix, tokens, seconds=0).text_token_probs)

    def _align(self, window: States, prefix: list[int], tokens: list[int], seconds: float) -> Any:
        frames = 2 * min(len(window), positions_in(seconds))
        return self._model.align(_view([window]), prefix, [tokens], frames)[0]


def _view(states: Sequence[States]) -> Any:
    batch = states[0][None] if len(states) == 1 else np.stack(states)
    return ctranslate2.StorageView.from_array(np.require(batch, np.float32, ["C", "W"]))


def _preload_cublas() -> None:
    for path in packaged_cublas():
        ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL)
    if not system_library(CUBLAS):
        raise SetupError("Whisper on a GPU needs cuBLAS 12: install the vllm extra")
