"""`voxfleet pull`"""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from voxfleet.commands import options
from voxfleet.errors import requiring_extra
from voxfleet_shared.aliases import STOCK_VOICES
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.errors import SetupError

if TYPE_CHECKING:
    from voxfleet_services.provisioning.sources import LocatedModel

log = logging.getLogger(__name__)


def pull(
    named: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help="The same as --model.")
    ] = None,
    profile: options.Profile = None,
    config: options.Config = None,
    sources: options.Sources = None,
    voices: Annotated[
        list[str] | None,
        Option("--voice", metavar="NAME", help="A further Piper voice. May be repeated."),
    ] = None,
    to: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write a bundle: a movable folder that needs no network."),
    ] = None,
) -> None:
    """Download, verify and prepare models, so that the fleet starts without a network."""
    settings = load_settings(
        config=config, profile=profile, sources=[*(named or ()), *(sources or ())]
    )
    with requiring_extra():
        from voxfleet_services.checkpoint.digests import rehashing

    with rehashing():
        if to:
            _write_bundle(to.expanduser().absolute(), settings, voices or ())
        else:
            _fill_caches(settings, voices or ())


def _fill_caches(settings: Settings, voices: Sequence[str]) -> None:
    from voxfleet_services.checkpoint.bundle import Bundle

    for folder in {config.bundle for config in settings.models.values() if config.bundle}:
        Bundle(folder).verify(settings.cache_dir)
    for name, model in _fetch(settings, voices).items():
        model.family.prepare(model.checkpoint)
        print(f"{name}: {model.checkpoint.source} is ready in {model.checkpoint.folder}")


def _write_bundle(folder: Path, settings: Settings, voices: Sequence[str]) -> None:
    with requiring_extra():
        from voxfleet_services.checkpoint.bundle import CONFIG
        from voxfleet_services.provisioning.bundling import pack, staging_bundle

    with staging_bundle(folder) as staging:
        models = _fetch(settings, voices)
        log.info("copying and converting")
        pack(staging, settings, models, settings.named_voices().union(voices))
    for name, model in models.items():
        commit = model.checkpoint.commit
        print(f"{name}: {model.checkpoint.source}" + (f", at commit {commit}" if commit else ""))
    print(f"The bundle is ready: voxfleet serve --config {folder / CONFIG}")


def _fetch(settings: Settings, voices: Collection[str]) -> dict[str, "LocatedModel"]:
    """Fetch each model, the voices behind OpenAI's names, the configured ones and `voices`."""
    with requiring_extra():
        from voxfleet_services.provisioning.sources import locate

    models = {name: locate(each, settings.cache_dir) for name, each in settings.models.items()}
    wanted = settings.named_voices().union(voices)
    missing = wanted.difference(STOCK_VOICES)
    for model in models.values():
        for checkpoint in (model.checkpoint, *model.checkpoint.parts.values()):
            if not checkpoint.commit:  # A folder has no digests, but truncated weights fail this.
                checkpoint.shapes()
        own = {voice for names in model.card.voices.values() for voice in names}
        missing -= own
        for voice in sorted(own & wanted | set(model.card.stock_voices.values())):
            model.family.fetch_voice(model.checkpoint, voice)
    if unknown := missing.intersection(voices):
        raise SetupError(f"none of these models has the voice '{min(unknown)}'")
    if missing:  # They may be cloned voices, which are in data_dir.
        log.warning("none of these models has the voices %s", ", ".join(sorted(missing)))
    return models
