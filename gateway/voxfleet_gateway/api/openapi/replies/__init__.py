"""The shapes of replies. `make test-fuzz` fails on a reply with a field more, or one less."""
