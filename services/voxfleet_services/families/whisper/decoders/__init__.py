"""Two runtimes for Whisper's decoder: our own network on a CPU, and CTranslate2 on a GPU."""
