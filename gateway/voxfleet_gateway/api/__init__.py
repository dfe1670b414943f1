"""Adapters between a protocol and the pipelines."""
