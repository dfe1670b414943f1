"""One folder per model family, each listed in `voxfleet_services.registry`."""
