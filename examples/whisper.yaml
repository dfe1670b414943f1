# Two sizes of Whisper. OpenAI's model aliases select the first, except for translation.
models:
  quick: {source: openai/whisper-base}
  careful:
    source: [openai/whisper-large-v3, openai/whisper-small]
    fast_path: false
    roles:
      encoder: {dtype: float32}
      decoder: {replicas: 2}
defaults:
  translation: careful
