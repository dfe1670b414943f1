"""Audio decoding, encoding, resampling and voice activity detection (VAD)."""
