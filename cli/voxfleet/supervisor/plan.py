"""Works out which workers a fleet needs, fetching its models on the way."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from voxfleet.console import needing_models
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import is_folder_source
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role

Shares = dict[str, dict[Stage, float]]


@dataclass(frozen=True)
class Plan:
    settings: Settings
    """With each model's family and one source filled in, so that all replicas agree."""
    workers: list[Stage]


def make_plan(settings: Settings) -> Plan:
    with needing_models():
        from voxfleet_services.sources import locate

    _check_devices(settings)  # Before any download, which for a GPU's models is gigabytes.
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


def gpu_shares(settings: Settings, choose: Callable[[str | None], str]) -> Shares:
    """The memory that is stated for each stage, by card."""
    from voxfleet_services.devices import gpu_index
    from voxfleet_services.registry import possible_roles

    shares: Shares = defaultdict(dict)
    for name, config in settings.models.items():
        for role in possible_roles(config):
            placement, replicas = config.placement(role), settings.replica_count(name, role)
            if replicas and (device := choose(placement.device)) != "cpu":
                cards = (role in (Role.DECODER, Role.SPEECH_TOKENS) and config.tensor_parallel) or 1
                for index in range(gpu_index(device), gpu_index(device) + cards):
                    shares[f"cuda:{index}"][Stage(name, role)] = replicas * (
                        placement.memory_gb or 0
                    )
    return shares


def check_fit(device: str, shares: Mapping[Stage, float], card_gb: float) -> None:
    if (total := sum(shares.values())) > card_gb:
        listed = ", ".join(f"{stage} {share:g}" for stage, share in shares.items() if share)
        raise SetupError(
            f"{device} has {card_gb:.1f} GiB, but its models are set to take {total:g} ({listed}); "
            "leave one out, move one to another device, or lower memory_gb and cache_gb"
        )


def _check_devices(settings: Settings) -> None:
    from voxfleet_services.devices import choose_device, gpu_memory_gb

    for device, shares in gpu_shares(settings, choose_device).items():
        check_fit(device, shares, gpu_memory_gb(choose_device(device)))
