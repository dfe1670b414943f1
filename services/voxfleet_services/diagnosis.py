"""What `voxfleet doctor` finds: the preflight checks, and the models, the hub, disk and memory."""

import os
import platform
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub.constants

from voxfleet_services import hub
from voxfleet_services.cores import usable_cores, usable_memory
from voxfleet_services.preflight import (
    Finding,
    check_gpu_memory,
    check_stages,
    device_of,
    failure,
    fleet_stages,
)
from voxfleet_services.registry import possible_roles
from voxfleet_services.sources import Survey, survey
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role

_GIB = 2**30
_CPU_WORKER_BYTES, _GPU_WORKER_BYTES = _GIB // 2, 3 * _GIB // 2
"""A worker's resident size without weights, roughly."""


@dataclass(frozen=True)
class _Folder:
    path: Path
    setting: str
    least: int
    """Bytes that will be written."""
    most: int


def diagnose(settings: Settings, role: Role | None) -> Iterator[Finding]:
    """For a whole fleet, or for a lone worker that has `role`."""
    system = f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}"
    yield Finding("machine", f"{system}, {usable_cores()} cores")
    surveys: dict[str, Survey] = {}
    yield from _check_models(settings, surveys)
    identified = {
        name: settings.models[name].model_copy(update={"family": found.family.name})
        for name, found in surveys.items()
    }
    settings = settings.model_copy(update={"models": settings.models | identified})
    known = {name: config for name, config in settings.models.items() if config.family}
    stages = [Stage(name, role) for name in settings.models] if role else fleet_stages(settings)
    stages = [it for it in stages if it.role in possible_roles(settings.models[it.model])]
    yield from check_stages(settings, stages)
    if not role:
        yield from check_gpu_memory(settings.model_copy(update={"models": known}))
    yield from _check_disks(_folders(settings, surveys, role))
    yield _check_memory(settings, [it for it in stages if it.model in known], surveys, role)


def _check_models(settings: Settings, surveys: dict[str, Survey]) -> Iterator[Finding]:
    """Fills `surveys`. After an outage the hub is not asked again, since each try may be slow."""
    outage = None
    for name, config in settings.models.items():
        try:
            found = surveys[name] = survey(config, settings.cache_dir, online=not outage)
        except (hub.UnreachableError, hub.NotCachedError) as error:
            outage = outage or error.message
            yield Finding("model", f"{name}: not on disk, and its size is unknown", "warning")
        except SetupError as error:
            yield failure("model", f"{name}: {error.message}")
        else:
            state = f"has {_size(found.missing)} to download" if found.missing else "is on disk"
            yield Finding("model", f"{name}: {found.source} {state}")
    endpoint = huggingface_hub.constants.ENDPOINT
    if outage:
        remedy = "check the network, HTTPS_PROXY and HF_ENDPOINT, or use a bundle from `pull --to`"
        yield failure("hub", f"{outage.rstrip('.')}; {remedy}")
    elif any(found.missing for found in surveys.values()):
        yield Finding("hub", f"{endpoint} answers")
    elif len(surveys) == len(settings.models):
        yield Finding(
            "hub", "not needed for these; `pull` also checks voices and referenced models"
        )


def _folders(settings: Settings, surveys: Mapping[str, Survey], role: Role | None) -> list[_Folder]:
    """A conversion is at most about as large as its model."""
    missing = sum(found.missing for found in surveys.values())
    downloads = Path(huggingface_hub.constants.HF_HUB_CACHE)
    reserve = settings.jobs.min_free_mb * 2**20
    return [
        _Folder(downloads, "HF_HOME", missing, missing),
        _Folder(settings.cache_dir, "VOXFLEET_CACHE_DIR", 0, missing),
        *([] if role else [_Folder(settings.data_dir, "VOXFLEET_DATA_DIR", reserve, reserve)]),
    ]


def _check_disks(folders: Sequence[_Folder]) -> Iterator[Finding]:
    disks: dict[int, list[_Folder]] = defaultdict(list)
    for folder in folders:
        existing = _nearest_existing(folder.path)
        if folder.most and not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
            yield failure("disk", f"{existing} is not a writable folder: set {folder.setting}")
        else:
            disks[existing.stat().st_dev].append(folder)
    for shared in disks.values():
        free = shutil.disk_usage(_nearest_existing(shared[0].path)).free
        least, most = sum(each.least for each in shared), sum(each.most for each in shared)
        text = f"{_size(free)} free for {', '.join(str(each.path) for each in shared)}"
        if most:
            text += f"; {_size(least)} needed"
        if most > least:
            text += f", and up to {_size(most)} with conversions"
        if free >= most:
            yield Finding("disk", text)
        else:
            remedy = f"make room, or set {' or '.join(each.setting for each in shared)}"
            yield Finding("disk", f"{text}: {remedy}", "FAILED" if free < least else "warning")


def _nearest_existing(path: Path) -> Path:
    # `Path.exists` would raise below a folder that may not be searched.
    return next(each for each in (path, *path.absolute().parents) if os.path.exists(each))  # noqa: PTH110


def _check_memory(
    settings: Settings, stages: Sequence[Stage], surveys: Mapping[str, Survey], role: Role | None
) -> Finding:
    """An estimate, so it only warns. On a CPU, a model's stages hold its weights between them."""
    needed = 0
    for stage in stages:
        weights = (
            found.size // len(found.family.roles) if (found := surveys.get(stage.model)) else 0
        )
        on_cpu = device_of(settings, stage) == "cpu"
        replicas = 1 if role else settings.replica_count(stage.model, stage.role)
        needed += replicas * (_CPU_WORKER_BYTES + weights if on_cpu else _GPU_WORKER_BYTES)
    text = f"{_size(usable := usable_memory())} available, and roughly {_size(needed)} needed"
    if usable >= needed:
        return Finding("memory", text)
    return Finding("memory", f"{text}: free some, or serve fewer models", "warning")


def _size(count: int) -> str:
    return f"{count / _GIB:.1f} GiB" if count >= _GIB else f"{count / 2**20:.1f} MiB"
