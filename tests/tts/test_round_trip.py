"""Each family's speech and word times, as Parakeet hears them."""
