"""Piper's voices: those in a hub repository's index, or those in a local folder."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel, RootModel

from voxfleet_services.checkpoint import Checkpoint, hub
from voxfleet_shared.errors import SetupError

INDEX = "voices.json"

_ENGLISH = {
    "woman": "en_US-ljspeech-medium",
    "man": "en_US-john-medium",
    "british": "en_GB-cori-high",
}
"""All made from recordings in the public domain."""
_OTHERS = {
    "ar": {"man": "ar_JO-kareem-medium"},
    "cs": {"man": "cs_CZ-jirka-medium"},
    "de": {"woman": "de_DE-kerstin-medium", "man": "de_DE-thorsten-medium"},
    "el": {"woman": "el_GR-rapunzelina-medium"},
    "es": {"woman": "es_MX-claude-high", "man": "es_ES-davefx-medium"},
    "fr": {"woman": "fr_FR-siwis-medium"},
    "fa": {"man": "fa_IR-gyro-medium"},
    "hi": {"woman": "hi_IN-priyamvada-medium", "man": "hi_IN-pratham-medium"},
    "hu": {"woman": "hu_HU-anna-medium", "man": "hu_HU-imre-medium"},
    "it": {"woman": "it_IT-paola-medium"},
    "nl": {"woman": "nl_BE-nathalie-medium", "man": "nl_NL-pim-medium"},
    "pl": {"woman": "pl_PL-gosia-medium", "man": "pl_PL-darkman-medium"},
    "pt": {"man": "pt_BR-faber-medium"},
    "ru": {"man": "ru_RU-dmitri-medium"},
    "sv": {"man": "sv_SE-nst-medium"},
    "uk": {"woman": "uk_UA-ukrainian_tts-medium"},
    "zh": {"woman": "zh_CN-huayan-medium"},
}
"""Where there is a choice, those whose recordings allow any use. docs/voices.md has the terms."""


class _Language(BaseModel):
    family: str = ""


class _IndexEntry(BaseModel):
    language: _Language
    files: dict[str, object]


class _Espeak(BaseModel):
    voice: str = ""


class _VoiceConfig(BaseModel):
    language: _Language = _Language()
    espeak: _Espeak = _Espeak()
    phoneme_type: str = ""


@dataclass(frozen=True)
class _VoiceFile:
    file: str
    """The ONNX model's path in the checkpoint. Its config is this path with `.json` added."""
    language: str


class VoiceLibrary:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._is_local = not hub.is_on_hub(checkpoint)
        self._is_on_demand = checkpoint.has(INDEX) and not self._is_local
        self.voices = self._read_index() if self._is_on_demand else self._scan_folder()

    @property
    def default(self) -> str:
        english = [name for name, voice in self.voices.items() if voice.language == "en"]
        return next(
            name for name in (*_ENGLISH.values(), *english, *self.voices) if name in self.voices
        )

    @property
    def stock(self) -> dict[str, dict[str, str]]:
        """The default voice's language first. One with no chosen voice gets the first it lists."""
        default, found = self.default, {}
        for language, names in self.by_language().items():
            chosen = _ENGLISH if language == "en" else _OTHERS.get(language, {})
            own = {kind: name for kind, name in chosen.items() if name in names}
            found[language] = own or {"woman": default if default in names else names[0]}
        return {self.voices[default].language: {}} | found

    def by_language(self) -> dict[str, tuple[str, ...]]:
        """Medium voices first, which are the usual choice."""
        found: dict[str, tuple[str, ...]] = defaultdict(tuple)
        for name in sorted(self.voices, key=lambda each: not each.endswith("-medium")):
            found[self.voices[name].language] += (name,)
        return dict(found)

    def digest(self) -> str:
        if self._is_on_demand:  # Workers may each have downloaded different voices.
            return self._checkpoint.source
        files = tuple(voice.file for voice in self.voices.values())
        return replace(self._checkpoint, config_name=f"{files[0]}.json", weight_names=files).digest

    def fetch(self, name: str) -> Path:
        """Download or verify a voice. `name` only selects an entry, and is never part of a path."""
        file = self.voices[name].file
        hub.fetch_file(self._checkpoint, f"{file}.json")
        return hub.fetch_file(self._checkpoint, file)

    def files(self, wanted: Collection[str]) -> list[str]:
        """Every voice's files, or if downloaded on demand, those of the stock and wanted voices."""
        checkpoint, chosen = self._checkpoint, {*next(iter(self.stock.values())).values(), *wanted}
        files = [INDEX] if checkpoint.has(INDEX) else []
        for name in filter(chosen.__contains__, self.voices) if self._is_on_demand else self.voices:
            file = self.voices[name].file
            if checkpoint.read_config(_VoiceConfig, f"{file}.json").phoneme_type == "pinyin":
                raise SetupError(
                    f"the voice '{name}' cannot be bundled: piper-tts downloads a model for it"
                )
            files += [file, f"{file}.json"]
        return files

    def _read_index(self) -> dict[str, _VoiceFile]:
        entries = self._checkpoint.read_config(RootModel[dict[str, _IndexEntry]], INDEX).root
        return {
            name: _VoiceFile(file, entry.language.family)
            for name, entry in entries.items()
            for file in entry.files
            if file.endswith(".onnx")
        }

    def _scan_folder(self) -> dict[str, _VoiceFile]:
        checkpoint, voices = self._checkpoint, {}
        # In the hub's cache, a voice in a folder is a stray one, whose index is yet to be fetched.
        pattern = "**/*.onnx" if self._is_local else "*.onnx"
        for path in sorted(checkpoint.folder.glob(pattern)):
            if checkpoint.has(settings := f"{(file := path.relative_to(checkpoint.folder))}.json"):
                config = checkpoint.read_config(_VoiceConfig, settings)
                language = config.language.family or config.espeak.voice.partition("-")[0]
                voices[path.stem] = _VoiceFile(str(file), "zh" if language == "cmn" else language)
        return voices
