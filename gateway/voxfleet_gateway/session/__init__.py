"""OpenAI's Realtime protocol, over the same pipelines as the other routes.

`session` takes each client event to the `listener`, the `responder` or the `history`. All that
changes a call, and every event that tells of it, happens in one step of the event loop. So an
interrupted response can never be heard from again.
"""
