# A laptop, or a server without a GPU. Only the default recogniser is loaded at the start.
models:
  parakeet: {family: parakeet, source: nvidia/parakeet-tdt-0.6b-v3, device: cpu}
  # It translates, and transcribes the languages that Parakeet lacks.
  whisper-base: {family: whisper, source: openai/whisper-base, device: cpu, load: on-demand}
  chat:
    family: text
    source: [Qwen/Qwen3-0.6B, HuggingFaceTB/SmolLM2-135M-Instruct]
    device: cpu
    load: on-demand
  piper: {family: piper, source: rhasspy/piper-voices, device: cpu, load: on-demand}
  # It speaks for tts-1-hd and gpt-4o-mini-tts. Piper, being first, is the default.
  kokoro:
    family: kokoro
    source: onnx-community/Kokoro-82M-v1.0-ONNX
    device: cpu
    optional: true
    load: on-demand
  # CAM++, or else Resemblyzer.
  speaker:
    family: speaker
    source: [csukuangfj/speaker-embedding-models, resemblyzer]
    segmentation_source: onnx-community/pyannote-segmentation-3.0
    device: cpu
    if_installed: resemblyzer
    optional: true
    load: on-demand
  # It helps semantic_vad to tell a pause from the end of a turn.
  turn:
    family: smart-turn
    source: pipecat-ai/smart-turn-v3
    device: cpu
    optional: true
    load: on-demand
