"""Storage in the data directory, which several gateways may share."""
