"""The converted decoder, behind the three operations that CTranslate2 offers."""

import ctypes
import functools
import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
from numpy.typing import NDArray

from voxfleet_services.cores import GIVING_WAY
from voxfleet_services.devices import gpu_index
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError

States = NDArray[np.float32]

# A step is a string of small products, which more threads than this only slow down.
_MOST_THREADS = 8


@dataclass(frozen=True)
class Generation:
    tokens: list[int]
    avg_logprob: float
    no_speech_prob: float


@dataclass(frozen=True)
class Alignment:
    boundaries: list[float]
    """When each token starts, and then when the last one ends."""
    probabilities: list[float]


class Decoder:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        device = "cpu" if runtime.on_cpu else "cuda"
        if not runtime.on_cpu:
            _preload_cublas()
        supported = ctranslate2.get_supported_compute_types(device, gpu_index(runtime.device))
        preferred = "int8" if runtime.on_cpu else "float16"
        automatic = preferred if preferred in supported else "float32"
        self.dtype = automatic if runtime.dtype == "auto" else runtime.dtype
        if self.dtype not in supported:
            usable = sorted(each for each in supported if "_" not in each and each != "int16")
            raise SetupError(
                f"Whisper's decoder cannot use {self.dtype} on {runtime.device}; choose "
                f"{' or '.join(usable)}, or set dtype for the encoder's role alone"
            )
        self._cores = runtime.cores
        # The thread count is fixed at loading, so a busy machine gets a second, narrower copy.
        widest = min(self._cores.most, _MOST_THREADS)
        counts = (
            {widest, max(1, widest // 2)} if runtime.on_cpu and self._cores.shared else {widest}
        )
        self._load = functools.partial(
            ctranslate2.models.Whisper,
            str(folder),
            device=device,
            device_index=gpu_index(runtime.device),
            compute_type=self.dtype,
        )
        self._models = {threads: self._load(intra_threads=threads) for threads in counts}

    def detect_language(self, states: States) -> dict[str, float]:
        """The probability of each language token."""
        if len(states) == self._model().n_mels:  # It would take these for a spectrogram.
            states = states[1:]
        return dict(self._model().detect_language(_view([states]))[0])

    def generate(
        self,
        states: Sequence[States],
        prompts: Sequence[list[int]],
        max_tokens: int,
        temperature: float,
    ) -> list[Generation]:
        """All prompts must have the same length."""
        results = self._model().generate(
            _view(states),
            prompts,
            beam_size=1,
            # It writes at most half of this, and at most what the prompt leaves of it.
            max_length=max(2 * max_tokens, max_tokens + len(prompts[0])),
            sampling_topk=0 if temperature else 1,
            sampling_temperature=temperature or 1,
            length_penalty=0,
            return_scores=True,
            return_no_speech_prob=True,
        )
        return [
            Generation(
                tokens=result.sequences_ids[0],
                avg_logprob=result.scores[0] / (len(result.sequences_ids[0]) + 1),
                no_speech_prob=result.no_speech_prob,
            )
            for result in results
        ]

    def align(
        self, states: States, start: list[int], tokens: list[int], seconds: float
    ) -> Alignment:
        """`start` is the prompt without its last token, which turns timestamps off."""
        positions = min(len(states), max(8, round(seconds * POSITIONS_PER_SECOND)))
        result = self._model().align(_view([states]), start, [tokens], 2 * positions)[0]
        rows, columns = np.array(result.alignments).T
        first_visits = np.searchsorted(rows, np.arange(len(tokens) + 1)).clip(max=len(rows) - 1)
        boundaries = columns[first_visits].clip(min=0) / POSITIONS_PER_SECOND
        return Alignment(boundaries.tolist(), result.text_token_probs)

    @functools.cached_property
    def _patient_model(self) -> Any:
        """Its threads take their priority from the one that first asks for it."""
        return self._load(intra_threads=min(self._cores.share(), _MOST_THREADS))

    def _model(self) -> Any:
        if GIVING_WAY.get():
            return self._patient_model
        fitting = [threads for threads in self._models if threads <= self._cores.share()]
        return self._models[max(fitting, default=min(self._models))]


def _view(states: Sequence[States]) -> Any:
    batch = states[0][None] if len(states) == 1 else np.stack(states)
    return ctranslate2.StorageView.from_array(np.require(batch, np.float32, ["C", "W"]))


def _preload_cublas() -> None:
    """CTranslate2 opens cuBLAS 12 by name, and pip puts it where the loader does not look."""
    spec = importlib.util.find_spec("nvidia")
    for root in (spec and spec.submodule_search_locations) or ():
        for name in ("libcublasLt.so.12", "libcublas.so.12"):
            if (path := Path(root, "cublas", "lib", name)).is_file():
                ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL)
    try:
        ctypes.CDLL("libcublas.so.12")
    except OSError:
        raise SetupError("Whisper on a GPU needs cuBLAS 12: install the vllm extra") from None
