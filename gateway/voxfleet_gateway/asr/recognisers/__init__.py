"""Chunking, decoding and fallback for each kind of ASR model."""
