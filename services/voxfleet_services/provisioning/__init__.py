"""Gets a machine ready to serve: locates, downloads and bundles models, and checks the host."""
