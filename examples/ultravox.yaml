# Ultravox on one 24 GB GPU. Its Llama is gated, so set HF_TOKEN, or use your own copy.
models:
  ultravox:
    source: fixie-ai/ultravox-v0_6-llama-3_1-8b
    # decoder_source: ./Llama-3.1-8B-Instruct
    device: cuda
    context: 16384
    cache_gb: 2.25
    roles:
      encoder: {memory_gb: 2.5}
      decoder: {memory_gb: 18.2}
