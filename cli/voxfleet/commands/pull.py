"""`voxfleet pull`"""

from typing import Annotated

from typer import Argument

from voxfleet import options
from voxfleet.console import needing_models
from voxfleet_shared.config_loading import load_settings


def pull(
    named: Annotated[
        list[str] | None, Argument(metavar="[SOURCE]...", help="The same as --model.")
    ] = None,
    profile: options.Profile = None,
    config: options.Config = None,
    sources: options.Sources = None,
) -> None:
    """Download and prepare models, so that the fleet starts without a network."""
    settings = load_settings(
        config=config, profile=profile, sources=[*(named or ()), *(sources or ())]
    )
    with needing_models():
        from voxfleet_services.sources import locate

    for name, model_config in settings.models.items():
        model = locate(model_config, settings.cache_dir)
        model.family.prepare(model.checkpoint)
        for voices in model.card.voices.values():
            for voice in settings.named_voices().intersection(voices):
                model.family.fetch_voice(model.checkpoint, voice)
        print(f"{name}: {model.checkpoint.source} is ready in {model.checkpoint.folder}")
