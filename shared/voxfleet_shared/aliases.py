"""OpenAI's model names. Each means the default model for whatever is asked of it."""

from voxfleet_shared.messages import Capability

ALIASES = dict.fromkeys(
    (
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
    Capability.TRANSCRIPTION,
)
