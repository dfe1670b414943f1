from voxfleet_shared.text import token_bytes as spelt_bytes  # SHIM

__all__ = ["spelt_bytes"]  # SHIM
