# A laptop, or a server without a GPU.
models:
  parakeet: {family: parakeet, source: nvidia/parakeet-tdt-0.6b-v3, device: cpu}
  # It translates, and transcribes the languages that Parakeet lacks.
  whisper-base: {family: whisper, source: openai/whisper-base, device: cpu}
  chat: {family: text, source: [Qwen/Qwen3-0.6B, HuggingFaceTB/SmolLM2-135M-Instruct], device: cpu}
  piper: {family: piper, source: rhasspy/piper-voices, device: cpu}
  speaker: {family: speaker, source: resemblyzer, device: cpu, if_installed: resemblyzer}
