"""The LLM, which turns text into speech tokens."""
