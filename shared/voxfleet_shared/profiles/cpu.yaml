# A laptop, or a server without a GPU.
models:
  whisper-base: {family: whisper, source: openai/whisper-base, device: cpu}
