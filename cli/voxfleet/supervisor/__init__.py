"""Runs a whole fleet on this machine: Redis, the gateway and the workers."""
