"""Typed requests, replies and events."""
