"""Text-to-speech (TTS)."""
