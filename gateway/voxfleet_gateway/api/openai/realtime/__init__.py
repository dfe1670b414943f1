"""OpenAI's Realtime protocol, as an adapter over a session."""
