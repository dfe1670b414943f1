# One 48 GB card. It takes at most 42 GiB with its CUDA contexts.
# docs/configuration.md works out each figure.
defaults: {translation: whisper-small}
models:
  parakeet:
    family: parakeet
    source: nvidia/parakeet-tdt-0.6b-v3
    device: cuda
    roles: {encoder: {batch_size: 32, memory_gb: 1.8}, decoder: {memory_gb: 0.15}}
  # It transcribes the languages that Parakeet lacks.
  whisper-large-v3-turbo:
    family: whisper
    source: openai/whisper-large-v3-turbo
    device: cuda
    batch_size: 8
    roles: {encoder: {memory_gb: 1.7}, decoder: {memory_gb: 0.9}}
  moss:
    family: moss
    source: OpenMOSS-Team/MOSS-Transcribe-Diarize
    device: cuda
    context: 65536
    cache_gb: 7.1
    roles: {encoder: {memory_gb: 1.3}, decoder: {memory_gb: 8.9}}
  chat:
    family: funaudiochat
    source: FunAudioLLM/Fun-Audio-Chat-8B
    device: cuda
    context: 16384
    cache_gb: 2.4
    roles: {encoder: {memory_gb: 2.1}, decoder: {memory_gb: 18.4}}
  cosyvoice2:
    family: cosyvoice2
    source: FunAudioLLM/CosyVoice2-0.5B
    device: cuda
    context: 4096
    cache_gb: 0.25
    roles: {speech-tokens: {memory_gb: 1.3}, vocoder: {memory_gb: 1.4}}
  # Turbo cannot translate, and the card has no room for a second Whisper.
  whisper-small: {family: whisper, source: openai/whisper-small, device: cpu}
  piper: {family: piper, source: rhasspy/piper-voices, device: cpu}
  # CAM++, or else Resemblyzer.
  speaker:
    family: speaker
    source: [csukuangfj/speaker-embedding-models, resemblyzer]
    segmentation_source: onnx-community/pyannote-segmentation-3.0
    device: cpu
    if_installed: resemblyzer
    optional: true
  # It helps semantic_vad to tell a pause from the end of a turn.
  turn: {family: smart-turn, source: pipecat-ai/smart-turn-v3, device: cpu, optional: true}
