# One 48 GB card.
models:
  whisper-large-v3-turbo:
    family: whisper
    source: openai/whisper-large-v3-turbo
    device: cuda
    roles: {encoder: {memory_gb: 2}, decoder: {memory_gb: 1.5}}
  moss:
    family: moss
    source: OpenMOSS-Team/MOSS-Transcribe-Diarize
    device: cuda
    context: 65536
    cache_gb: 8
    roles: {encoder: {memory_gb: 1.5}, decoder: {memory_gb: 10.5}}
  chat:
    family: funaudiochat
    source: FunAudioLLM/Fun-Audio-Chat-8B
    device: cuda
    context: 16384
    cache_gb: 4
    roles: {encoder: {memory_gb: 2.5}, decoder: {memory_gb: 21.5}}
  cosyvoice2:
    family: cosyvoice2
    source: FunAudioLLM/CosyVoice2-0.5B
    device: cuda
    context: 4096
    cache_gb: 0.25
    roles: {speech-tokens: {memory_gb: 1.6}, vocoder: {memory_gb: 1.4}}
  piper: {family: piper, source: rhasspy/piper-voices, device: cpu}
  speaker: {family: speaker, source: resemblyzer, device: cpu, if_installed: resemblyzer}
