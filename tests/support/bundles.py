"""Reads a bundle as a fleet does."""

import json

from voxfleet_services.provisioning.sources import locate
from voxfleet_shared.config_loading import load_settings


def models_in(bundle):
    settings = load_settings(config=bundle / "voxfleet.yaml")
    return {name: locate(config, settings.cache_dir) for name, config in settings.models.items()}


def sources_in(bundle):
    return json.loads((bundle / "voxfleet.manifest.json").read_text())["sources"]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
