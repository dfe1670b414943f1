"""ASGI middleware. Requests pass `request`, `auth` and `body_limit`, in that order."""
