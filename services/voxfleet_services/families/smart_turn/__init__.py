"""Pipecat's Smart Turn, which tells from the audio whether a speaker has finished."""

import logging
from collections.abc import Collection
from dataclasses import replace

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import AbsentTower, Family, Tower
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Capability, ModelCard, Role

log = logging.getLogger(__name__)

_GRAPHS = ("smart-turn-v3.2-cpu.onnx", "smart-turn-v3*-cpu.onnx", "smart-turn-v3*.onnx")
"""In order of preference. The repository holds each release, in int8 (cpu) and float32 (gpu)."""
_WINDOW_S = 8


class SmartTurn(Family):
    name = "smart-turn"
    markers = _GRAPHS
    roles = (Role.ENCODER,)
    capabilities = (Capability.TURN_DETECTION,)
    settings = ("optional",)
    contents = f"an ONNX file of Smart Turn v3, such as {_GRAPHS[0]}"

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        return [(pattern,) for pattern in _GRAPHS]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return checkpoint.has_any(_GRAPHS)

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        return [_graph_name(checkpoint)]

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        if checkpoint.absence:
            log.warning("semantic_vad will have no turn model: %s", checkpoint.absence)
            return self._card(checkpoint, "absent", capabilities=())
        name = _graph_name(checkpoint)
        digest = replace(checkpoint, config_name=name, weight_names=(name,)).digest
        return self._card(checkpoint, digest, window_seconds=_WINDOW_S)

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.smart_turn.tower import SmartTurnTower

        if checkpoint.absence:
            return AbsentTower()
        if runtime.dtype != "auto":
            raise SetupError(f"Smart Turn runs as it was exported, so not in {runtime.dtype}")
        return SmartTurnTower(checkpoint, _graph_name(checkpoint), _WINDOW_S, runtime)


def _graph_name(checkpoint: Checkpoint) -> str:
    for pattern in _GRAPHS:
        if names := [path.name for path in checkpoint.folder.glob(pattern)]:
            return max(names)
    raise SetupError(f"{checkpoint.source} lacks {SmartTurn.contents}")
