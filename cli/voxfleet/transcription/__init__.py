"""Batch transcription through a fleet's jobs, for `voxfleet transcribe`."""
