"""The models that a reload has removed, but that jobs accepted before it still need."""

from collections.abc import Collection

from voxfleet_gateway.catalog import Catalog, is_held
from voxfleet_gateway.jobs.records import JobHeader
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.config import ModelConfig, Settings


class RemovedModels:
    """Those jobs get a catalog of their own, since new requests must not find these models."""

    def __init__(self, settings: Settings, registry: WorkerRegistry) -> None:
        """`registry` must not be the one that requests use."""
        self._settings, self._registry = settings, registry
        self._models: dict[str, ModelConfig] = {}
        self.catalog = Catalog(settings, registry)

    def __contains__(self, model: str) -> bool:
        return model in self._models

    def are_needed_by(self, job: JobHeader) -> bool:
        return any(name in self._models for name in (job.model, *job.other_models))

    def reconfigure(self, settings: Settings) -> None:
        known, self._settings = self._models | self._settings.models, settings
        self._models = {name: it for name, it in known.items() if name not in settings.models}
        models = settings.models | self._models
        self.catalog.reconfigure(settings.model_copy(update={"models": models}))

    async def refresh(self) -> set[str]:
        """Call it before a scan for jobs. It returns the models that can get no further ones."""
        if self._models:
            await self._registry.refresh()
        return {name for name, it in self._models.items() if not is_held(name, it.generation)}

    def release(self, models: set[str], pending: Collection[JobHeader]) -> None:
        """Forget those of `models` that no pending job names."""
        for name in models.difference(*((job.model, *job.other_models) for job in pending)):
            self._models.pop(name, None)
