# One 24 GB card.
models:
  whisper-large-v3-turbo: {family: whisper, source: openai/whisper-large-v3-turbo, device: cuda}
