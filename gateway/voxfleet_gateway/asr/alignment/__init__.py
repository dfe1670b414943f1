"""Forced alignment: a script takes its times from the recognised words that match it."""
