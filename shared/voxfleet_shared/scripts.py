from voxfleet_shared.text import is_unspaced, scripts_of  # SHIM

__all__ = ["is_unspaced", "scripts_of"]  # SHIM
