"""The TTS frontend: turns written text into normalised text chunks and pauses."""
