"""What is kept in the data directory, which gateways may share."""
