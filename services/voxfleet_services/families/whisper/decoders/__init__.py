"""Two runtimes for Whisper's decoder: CTranslate2, and PyTorch, which is faster on an x86 CPU."""
