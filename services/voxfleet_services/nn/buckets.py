from voxfleet_services.nn.cuda_graphs import batch_buckets as batches_of  # SHIM

__all__ = ["batches_of"]  # SHIM
