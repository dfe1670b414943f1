"""Works out which workers a fleet needs, fetching its models on the way."""

from dataclasses import dataclass

from voxfleet.console import needing_models
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import is_folder_source
from voxfleet_shared.messages import Role


@dataclass(frozen=True)
class Plan:
    settings: Settings
    """With each model's family and one source filled in, so that all replicas agree."""
    workers: list[Stage]


def make_plan(settings: Settings) -> Plan:
    with needing_models():
        from voxfleet_services.preflight import check_gpu_memory, fleet_stages, preflight, require
        from voxfleet_services.sources import locate

    # Before any download, which for a GPU's models is gigabytes.
    settings = preflight(settings, fleet_stages(settings))
    require(check_gpu_memory(settings))
    models, workers = {}, []
    for name, config in settings.models.items():
        wanted = [role for role in Role if settings.replica_count(name, role)]
        model = locate(config, settings.cache_dir, wanted)
        card = model.card
        source = str(model.checkpoint.folder) if is_folder_source(card.source) else card.source
        models[name] = config.model_copy(update={"family": card.family, "source": [source]})
        for role in card.roles:
            workers += [Stage(name, role)] * settings.replica_count(name, role)
    return Plan(settings.model_copy(update={"models": models}), workers)
