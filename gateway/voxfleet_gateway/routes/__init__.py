"""Thin adapters between HTTP and the pipelines."""
