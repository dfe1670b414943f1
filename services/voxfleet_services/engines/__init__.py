"""Engines run a language model on token ids and embeddings. They know no family."""
