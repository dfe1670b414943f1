# ruff: noqa  # SHIM
from voxfleet_services.provisioning.sources import LocatedModel  # SHIM
from voxfleet_services.provisioning.sources import locate  # SHIM

__all__ = ["LocatedModel", "locate"]  # fmt: skip  # SHIM
