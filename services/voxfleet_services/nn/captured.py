from voxfleet_services.nn.cuda_graphs import GraphedForward as Captured  # SHIM

__all__ = ["Captured"]  # SHIM
