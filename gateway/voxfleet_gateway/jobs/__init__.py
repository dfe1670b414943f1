"""Work that is done in the background, and outlives any process. See docs/jobs.md."""
