"""/openapi.json. The routes read their own bodies, so the framework cannot describe them."""
