"""Sends mixed requests to a real fleet while breaking it, and checks that nothing is lost."""
