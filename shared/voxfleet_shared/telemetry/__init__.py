"""Logs, traces and probes. None of them may hold audio, a caller's text or a key."""
