"""The workers: one loop, a role for each stage, and a folder for each model family."""
