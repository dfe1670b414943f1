"""Corrections to a finished transcript: the edits, their word times, and their storage."""
