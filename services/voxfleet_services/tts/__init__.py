"""What the text-to-audio families share: phonemes, word times and fetching voices."""
