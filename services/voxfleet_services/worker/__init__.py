"""The worker process, and the loop that it runs for each model."""
