"""Dots3-Note."""
