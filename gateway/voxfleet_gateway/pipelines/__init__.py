"""The pipelines. They yield typed events and know nothing of HTTP."""
