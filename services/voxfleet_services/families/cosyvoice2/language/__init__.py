"""The language model, which turns text into speech tokens."""
