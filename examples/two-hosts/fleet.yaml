# Both hosts run all of this on their two 24 GB GPUs, so every stage has a worker on each.
models:
  parakeet:
    family: parakeet
    source: nvidia/parakeet-tdt-0.6b-v3
    device: cuda:0
    roles: {encoder: {memory_gb: 1.8}, decoder: {memory_gb: 0.15}}
  whisper-large-v3-turbo:
    family: whisper
    source: openai/whisper-large-v3-turbo
    device: cuda:0
    roles: {encoder: {memory_gb: 2}, decoder: {memory_gb: 1.5}}
  moss:
    family: moss
    source: OpenMOSS-Team/MOSS-Transcribe-Diarize
    device: cuda:0
    context: 65536
    cache_gb: 8
    roles: {encoder: {memory_gb: 1.5}, decoder: {memory_gb: 10.5}}
  chat:
    family: text
    source: Qwen/Qwen3-4B-Instruct-2507
    device: cuda:1
    context: 32768
    cache_gb: 8
    memory_gb: 17
  cosyvoice2:
    family: cosyvoice2
    source: FunAudioLLM/CosyVoice2-0.5B
    device: cuda:1
    context: 4096
    cache_gb: 0.25
    roles: {speech-tokens: {memory_gb: 1.6}, vocoder: {memory_gb: 1.4}}
  piper: {family: piper, source: rhasspy/piper-voices, device: cpu}
  speaker: {family: speaker, source: resemblyzer, device: cpu}
