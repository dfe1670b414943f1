"""From written text to the lines that a voice reads: pauses, lexicon, sentences and numbers."""
