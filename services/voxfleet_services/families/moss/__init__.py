"""MOSS-Transcribe-Diarize."""
