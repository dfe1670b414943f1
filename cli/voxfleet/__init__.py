"""The `voxfleet` command, and the supervisor that runs a fleet on one machine."""
