"""HiFT, the vocoder: from a mel spectrogram to samples. Modules have the published names."""
