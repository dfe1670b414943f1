"""Background jobs, which survive the death of any process. See docs/jobs.md."""
