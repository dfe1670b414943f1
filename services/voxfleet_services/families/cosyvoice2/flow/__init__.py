"""Flow matching, from speech tokens to a mel spectrogram. Modules have the published names."""
