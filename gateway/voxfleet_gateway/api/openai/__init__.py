"""OpenAI's API, with our additions to it."""
