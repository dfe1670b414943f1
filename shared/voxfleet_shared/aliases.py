"""OpenAI's model names. Each means the default model for whatever is asked of it."""

from voxfleet_shared.messages import Capability

_NAMES = {
    Capability.TRANSCRIPTION: (
        "whisper-1",
        "gpt-transcribe",
        "gpt-4o-transcribe",
        "gpt-4o-mini-transcribe",
        "gpt-4o-mini-transcribe-2025-03-20",
        "gpt-4o-mini-transcribe-2025-12-15",
        "gpt-4o-transcribe-diarize",
        "gpt-realtime-whisper",
        "gpt-live-transcribe",
    ),
    Capability.CHAT: (
        "gpt-audio",
        "gpt-audio-mini",
        "gpt-4o-audio-preview",
        "gpt-4o-mini-audio-preview",
        "gpt-4o",
        "gpt-4o-mini",
        "gpt-4.1",
        "gpt-4.1-mini",
    ),
}

ALIASES = {name: capability for capability, names in _NAMES.items() for name in names}
