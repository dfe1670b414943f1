"""The workers: one batching loop, a handler for each role, and a folder per model family."""
