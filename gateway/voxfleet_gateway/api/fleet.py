"""The models, the workers and their queues: /v1/models, /v1/fleet and Prometheus gauges."""

import asyncio
import time
from typing import get_args

from fastapi import APIRouter, Request
from prometheus_client import Gauge

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.schemas.fleet import (
    FleetObject,
    ModelList,
    ModelObject,
    ModelState,
    WorkerObject,
)
from voxfleet_gateway.tts.voices.voice import can_clone
from voxfleet_shared.aliases import ALIASES
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.errors import UnavailableError
from voxfleet_shared.messages import Capability, WorkerStatus

router = APIRouter(prefix="/v1")

_STARTED = int(time.time())
_STAGE = ["model", "role"]
_DEPTH = Gauge("voxfleet_queue_depth", "Tasks in a queue", [*_STAGE, "priority", "state"])
_WORKERS = Gauge("voxfleet_workers", "Workers that are ready", _STAGE)
_CAPACITY = Gauge("voxfleet_worker_capacity", "Tasks that they take at once", _STAGE)
_REDIS_UP = Gauge("voxfleet_redis_up", "Whether this gateway reaches Redis")
_READY = Gauge("voxfleet_model_ready", "Whether each role has a worker, or can load one", ["model"])
_REDIS_TIMEOUT_S = 2


@router.get("/models", tags=["models"], summary="List the models, then their aliases")
async def list_models(request: Request) -> ModelList:
    backend: Backend = request.state.backend
    catalog = backend.catalog
    aliases = (alias for alias, capability in ALIASES.items() if catalog.default(capability))
    ids = dict.fromkeys([*catalog.names(), *backend.settings.aliases, *aliases])
    return {"object": "list", "data": [_describe_model(backend, each) for each in ids]}


@router.get("/models/{model:path}", tags=["models"], summary="Show a model")
async def retrieve_model(request: Request, model: str) -> ModelObject:
    return _describe_model(request.state.backend, model)


def _describe_model(backend: Backend, model_id: str) -> ModelObject:
    model = ModelObject(id=model_id, object="model", created=_STARTED, owned_by="voxfleet")
    catalog = backend.catalog
    name = catalog.name_of(model_id, ALIASES.get(model_id, Capability.TRANSCRIPTION))
    if name != model_id:
        return model | {"alias_of": name}
    loaders, config = backend.registry.loaders(name), backend.settings.models.get(name)
    model["load"] = "on-demand" if loaders else config.load if config else "at-start"
    model["state"] = _model_state(backend, name)
    for loader in loaders:
        if loader.progress is not None:
            model["progress"] = loader.progress
        if loader.error:
            model["error"] = loader.error
    if not (card := catalog.card(name)):
        return model
    if Capability.SPEECH in card.capabilities:
        model["blends_voices"] = card.blends_voices
        model["clones_voices"] = can_clone(card)
    if loaders:
        model["downloaded"] = not card.is_provisional
    return model | {
        "family": card.family,
        "source": card.source,
        "capabilities": list(card.capabilities),
        "languages": list(ServedModel(name, card, fallback=catalog.fallback_for(card)).languages),
        "context": card.context,
    }


def _model_state(backend: Backend, name: str) -> ModelState:
    registry = backend.registry

    def stage_state(stage: ModelStage) -> ModelState:
        if registry.ready(stage):
            return "loaded"
        if stage in registry.failing:
            return "failed"
        for loader in registry.loaders(name, stage.role):
            if loader.state not in ("loaded", "stopped"):
                return loader.state
        return "loading" if stage in starting else "offline"

    starting = {ModelStage(it.model, it.role) for it in registry.expected() if it.model == name}
    card = backend.catalog.last_card(name)
    stages = [ModelStage(name, role) for role in card.roles] if card else starting
    return min(map(stage_state, stages), key=get_args(ModelState).index, default="offline")


@router.get("/fleet", tags=["fleet"], summary="Show the workers and their queues")
async def describe_fleet(request: Request) -> FleetObject:
    backend: Backend = request.state.backend
    await backend.registry.refresh()
    workers: dict[str, list[WorkerStatus]] = {}
    for status in sorted(backend.registry.alive(), key=lambda each: (each.worker, each.model)):
        workers.setdefault(status.worker, []).append(status)
    stages = {ModelStage(each.model, each.role) for each in backend.registry.expected()}
    return {
        "workers": [_describe_worker(statuses) for statuses in workers.values()],
        "queues": [
            {
                "model": depth.stage.model,
                "role": depth.stage.role,
                "priority": depth.priority,
                "waiting": depth.waiting,
                "running": depth.running,
            }
            for depth in await backend.dispatcher.depths(sorted(stages, key=str))
        ],
    }


def _describe_worker(statuses: list[WorkerStatus]) -> WorkerObject:
    first = statuses[0]
    return {
        "id": first.worker,
        "role": first.role,
        "models": [each.model for each in statuses],
        "variants": {each.model: each.variant for each in statuses},
        "host": first.host,
        "pid": first.pid,
        "in_flight": sum(each.in_flight for each in statuses),
        "state": "ready" if all(each.state == "ready" for each in statuses) else "loading",
    }


class FleetGauges:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._stages: set[ModelStage] = set()
        """Every stage seen and not removed, so that one which loses its workers shows 0."""

    async def read(self) -> None:
        registry, catalog = self._backend.registry, self._backend.catalog
        self._stages = {stage for stage in self._stages if not registry.is_removed(stage.model)}
        for gauge in (_READY, _WORKERS, _CAPACITY):
            gauge.clear()
        for name in {*catalog.names(), *(stage.model for stage in self._stages)}:
            if card := catalog.last_card(name):
                self._stages.update(ModelStage(name, role) for role in card.roles)
            _READY.labels(name).set(catalog.is_available(name) or bool(card and card.is_absent))
        for stage in self._stages:
            _WORKERS.labels(stage.model, stage.role).set(len(registry.ready(stage)))
            _CAPACITY.labels(stage.model, stage.role).set(registry.capacity(stage))
        try:
            async with asyncio.timeout(_REDIS_TIMEOUT_S):  # A scrape must not wait out a partition.
                depths = await self._backend.dispatcher.depths(list(self._stages))
        except (UnavailableError, TimeoutError):
            _REDIS_UP.set(0)
            _DEPTH.clear()
            return
        _REDIS_UP.set(1)
        _DEPTH.clear()
        for depth in depths:
            queue = (depth.stage.model, depth.stage.role, depth.priority)
            _DEPTH.labels(*queue, "waiting").set(depth.waiting)
            _DEPTH.labels(*queue, "running").set(depth.running)
