"""The model and voice names that clients bring from OpenAI, and from other servers.

A model alias means the default model for the request's capability, and a stock voice means a kind
of voice.
"""

import re
from collections.abc import Mapping

from voxfleet_shared.messages import Capability

HIGH_QUALITY_TTS = ("tts-1-hd", "gpt-4o-mini-tts", "gpt-4o-mini-tts-2025-12-15")
"""These prefer a model whose card has `high_quality` to the default one."""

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
    Capability.SPEECH: ("tts-1", *HIGH_QUALITY_TTS),
    Capability.CHAT: (
        "gpt-audio",
        "gpt-audio-1.5",
        "gpt-audio-mini",
        "gpt-audio-mini-2025-10-06",
        "gpt-audio-mini-2025-12-15",
        "gpt-4o-audio-preview",
        "gpt-4o-mini-audio-preview",
        "gpt-4o",
        "gpt-4o-mini",
        "gpt-4.1",
        "gpt-4.1-mini",
        "gpt-realtime",
        "gpt-realtime-1.5",
        "gpt-realtime-2",
        "gpt-realtime-2.1",
        "gpt-realtime-2.1-mini",
        "gpt-realtime-2025-08-28",
        "gpt-realtime-mini",
        "gpt-realtime-mini-2025-10-06",
        "gpt-realtime-mini-2025-12-15",
        "gpt-4o-realtime-preview",
        "gpt-4o-realtime-preview-2024-10-01",
        "gpt-4o-realtime-preview-2024-12-17",
        "gpt-4o-realtime-preview-2025-06-03",
        "gpt-4o-mini-realtime-preview",
        "gpt-4o-mini-realtime-preview-2024-12-17",
    ),
}

ALIASES = {name: capability for capability, names in _NAMES.items() for name in names}

_VOICES = {
    "woman": ("alloy", "coral", "marin", "nova", "sage", "shimmer"),
    "man": ("ash", "ballad", "cedar", "echo", "onyx", "verse"),
    "british": ("fable",),
}

STOCK_VOICES = {name: kind for kind, names in _VOICES.items() for name in names}

_WHISPER = re.compile(
    r"((openai|systran|guillaumekln|deepdml|mobiuslabsgmbh|dropbox-dash|distil-whisper)/)?"
    r"(faster-)?(whisper-)?(?P<distil>distil-)?(whisper-)?"
    r"(?P<size>(tiny|base|small|medium)(\.en)?|large(-v[123](\.5)?)?(-turbo)?|turbo)(-ct2)?"
)
"""The owners publish the original weights. Anyone else's `whisper-small` may be a fine-tune."""
_KOKORO = re.compile(r"((hexgrad|onnx-community|speaches-ai)/)?kokoro(-82m(-v1\.0)?(-onnx.*)?)?")
_WHISPER_SIZES = {"large": "large-v3", "turbo": "large-v3-turbo"}


def find_model(requested: str, sources: Mapping[str, str]) -> str | None:
    """The model that has that source, or is that Whisper or Kokoro under another name.

    `sources` are by model name. A folder's path says nothing, so there the model's name counts.
    """
    exact = (name for name, source in sources.items() if source == requested)
    wanted = _canonical_name(requested)
    same = (
        name
        for name, source in sources.items()
        if wanted
        and wanted == _canonical_name(name if _is_path(source) else source.partition("@")[0])
    )
    return next(exact, None) or next(same, None)


def _is_path(source: str) -> bool:
    """By its form alone, since the folder may be on another machine."""
    return not re.fullmatch(r"\w[\w.-]*/[\w.-]+(@.*)?", source)


def _canonical_name(name: str) -> str | None:
    name = name.lower()
    if found := _WHISPER.fullmatch(name):
        if name == "openai/whisper-large":  # Elsewhere, `large` means the latest.
            return "large-v1"
        return (found["distil"] or "") + _WHISPER_SIZES.get(found["size"], found["size"])
    return "kokoro" if _KOKORO.fullmatch(name) else None
