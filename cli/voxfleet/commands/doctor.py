"""`voxfleet doctor`"""

from typing import Annotated

import typer
from typer import Option

from voxfleet.commands import options
from voxfleet.errors import requiring_extra
from voxfleet_shared.config_loading import load_settings
from voxfleet_shared.messages import Role


def doctor(
    profile: options.Profile = None,
    config: options.Config = None,
    sources: options.Sources = None,
    data_dir: options.DataDir = None,
    role: Annotated[Role | None, Option(help="Check for one worker, not for `serve`.")] = None,
) -> None:
    """Check that this machine can run the models, before they are downloaded."""
    settings = load_settings(
        config=config, profile=profile, sources=sources or (), data_dir=data_dir
    )
    with requiring_extra():
        from voxfleet_services.provisioning.doctor import diagnose

    failures = 0
    for result in diagnose(settings, role):
        print(f"{result.status:<9}{result.topic:<13}{result.text}", flush=True)
        failures += result.status == "FAILED"
    print(f"\n{failures} of these checks failed." if failures else "\nNo check failed.")
    raise typer.Exit(1 if failures else 0)
