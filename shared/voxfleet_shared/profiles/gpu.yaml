# One 24 GB card. It takes at most 18 GiB with its CUDA contexts, which leaves 2 for another model.
# docs/configuration.md works out each figure.
defaults: {translation: whisper-small}
models:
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
    context: 16384
    cache_gb: 1.8
    roles: {encoder: {memory_gb: 1.3}, decoder: {memory_gb: 3.6}}
  chat:
    family: text
    source: Qwen/Qwen3-1.7B
    device: cuda
    context: 8192
    cache_gb: 1
    memory_gb: 4.9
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
  speaker: {family: speaker, source: resemblyzer, device: cpu, if_installed: resemblyzer}
