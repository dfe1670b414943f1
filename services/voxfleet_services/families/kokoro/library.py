"""Kokoro's voices: the files in a folder's `voices/`, or those that a hub repository lists."""

import contextlib
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint, hub
from voxfleet_shared.config_loading import is_folder_source
from voxfleet_shared.errors import SetupError

MODEL = "onnx/model.onnx"
TOKENIZER = "tokenizer.json"
VOICES = "voices/"

_STYLE_WIDTH = 256
_MAX_STYLES = 512

_VOICE_FILE = re.compile(rf"{VOICES}([^/.][^/]*)\.bin")
_PREFIX = re.compile(r"([abefhijpz])[fm]_")
_LOCALES = {"a": "en-us", "b": "en-gb", "e": "es", "f": "fr", "h": "hi", "i": "it", "p": "pt-br"}
_LOCALES |= {"z": "zh"}
"""By a voice's first letter. Japanese is absent, because we cannot phonemise it."""

_STOCK = {
    "en": {
        "alloy": "af_heart",
        "marin": "af_bella",
        "coral": "af_sarah",
        "sage": "af_kore",
        "shimmer": "af_aoede",
        "nova": "af_nova",
        "cedar": "am_michael",
        "ash": "am_fenrir",
        "verse": "am_puck",
        "ballad": "bm_george",
        "echo": "am_echo",
        "onyx": "am_onyx",
        "fable": "bf_emma",
    },
}
"""The voices that their makers grade highest, and then the namesakes of OpenAI's."""
_KINDS = {
    "woman": re.compile(r"[a-z]f_"),
    "man": re.compile(r"[a-z]m_"),
    "british": re.compile("b[fm]_"),
}


def locale_of(voice: str) -> str | None:
    """A voice that is not named as Kokoro's are speaks American English."""
    return _LOCALES.get(prefix[1] if (prefix := _PREFIX.match(voice)) else "a")


class VoiceLibrary:
    """Only `download` and `fetch` ask the hub."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.voices = self._usable()

    @property
    def default(self) -> str:
        return self.voices[0]

    @property
    def stock(self) -> dict[str, dict[str, str]]:
        found = {}
        for language, voices in self.by_language().items():
            named = {key: it for key, it in _STOCK.get(language, {}).items() if it in voices}
            kinds = {kind: next(filter(it.match, voices), "") for kind, it in _KINDS.items()}
            found[language] = named | {kind: it for kind, it in kinds.items() if it}
            found[language] = found[language] or {"woman": voices[0]}
        return found

    def by_language(self) -> dict[str, tuple[str, ...]]:
        return _by_language(self.voices)

    def digest(self) -> str:
        checkpoint = self._checkpoint
        if not self.voices:
            return checkpoint.source
        # From the hub, workers may each have downloaded different voices.
        voices = self.voices if is_folder_source(checkpoint.source) else ()
        return replace(checkpoint, weight_names=(MODEL, *map(_file, voices))).digest

    def files(self, wanted: Collection[str]) -> list[str]:
        """The model and every voice, or from the hub, the stock and the wanted voices."""
        chosen = {*wanted, *(voice for each in self.stock.values() for voice in each.values())}
        is_all = not hub.is_on_hub(self._checkpoint)
        voices = [voice for voice in self.voices if is_all or voice in chosen]
        return [MODEL, *map(_file, voices)] if voices else []

    def fetch(self, name: str) -> Path:
        """Download or verify one of `voices`."""
        self.read(name)
        return self._checkpoint.folder / _file(name)

    def read(self, name: str) -> NDArray[np.float32]:
        """The voice's style for each number of phonemes, [rows, 256]."""
        checkpoint, row_bytes = self._checkpoint, 4 * _STYLE_WIDTH
        size = hub.fetch_file(checkpoint, file := _file(name)).stat().st_size
        if size in ((_MAX_STYLES - 2) * row_bytes, _MAX_STYLES * row_bytes, row_bytes):
            styles = np.frombuffer(checkpoint.read_bytes(file), "<f4").reshape(-1, _STYLE_WIDTH)
            if np.isfinite(styles).all() and styles.any():
                return styles
        raise SetupError(
            f"{file} in {checkpoint.source} is damaged, or is not a Kokoro voice: "
            f"it should hold 510 rows of {_STYLE_WIDTH} float32 numbers"
        )

    def is_downloaded(self) -> bool:
        """Whether a checkpoint from the hub has all that `download` fetches."""
        has_voices = bool(self._read_listing() and self.voices)
        return has_voices and self._checkpoint.has(_file(self.default))

    def download(self) -> str:
        """Fetch the list of voices, the default voice and the model. Return why there are none.

        A refusal is recorded, and is what a start falls back on if it cannot reach the hub. Without
        one, an outage is raised, as it is for any model that has not been downloaded.
        """
        checkpoint = self._checkpoint
        if not hub.is_on_hub(checkpoint):
            reason = checkpoint.absence or "the hub refused them when this bundle was made"
            return "" if self.voices else reason
        if self.is_downloaded():
            return ""
        reason, was_refused = "", self._read_listing() == []
        try:
            self._write_listing(self._download(is_retry=was_refused or bool(self.voices)))
        except hub.RefusedError as error:
            self._write_listing([])
            reason = f"{error}; the next start asks again"
        except hub.UnreachableError as error:
            if not (was_refused or self.voices):
                raise
            reason = f"the hub refused them before, and now cannot be asked ({error})"
        self.voices = self._usable()
        return "" if self.voices else reason

    def _download(self, is_retry: bool) -> list[str]:
        source = self._checkpoint.source
        files = hub.list_files(source, hub.BRIEF_TIMEOUT_S) if is_retry else hub.list_files(source)
        if not (listed := _voices_among(files)):
            raise hub.RefusedError(f"the hub serves it without {VOICES}*.bin")
        self.fetch(listed[0])
        hub.fetch_file(self._checkpoint, MODEL)
        return listed

    def _usable(self) -> list[str]:
        checkpoint = self._checkpoint
        on_disk = [VOICES + path.name for path in (checkpoint.folder / VOICES).glob("*.bin")]
        listed = (self._read_listing() or []) if hub.is_on_hub(checkpoint) else []
        files = [*filter(checkpoint.has, on_disk), *map(_file, listed)]
        return _voices_among(files) if checkpoint.has(MODEL) else []

    @property
    def _listing(self) -> Path:
        """In the hub's cache, so that it goes wherever the files go."""
        snapshot = self._checkpoint.folder
        return snapshot.parents[1] / f"voxfleet-voices-{snapshot.name}.json"

    def _read_listing(self) -> list[str] | None:
        """Empty if the hub refused the voices, and None if it has not been asked."""
        try:
            return [str(name) for name in json.loads(self._listing.read_bytes())]
        except (OSError, ValueError, TypeError):
            return None

    def _write_listing(self, voices: list[str]) -> None:
        with contextlib.suppress(OSError):  # The cache may be read-only.
            self._listing.write_text(json.dumps(voices))


def voices_on_hub(source: str) -> dict[str, tuple[str, ...]]:
    """By language. There are none if the hub does not answer."""
    with contextlib.suppress(hub.RefusedError, hub.UnreachableError):
        return _by_language(_voices_among(hub.list_files(source, hub.BRIEF_TIMEOUT_S)))
    return {}


def _by_language(voices: Iterable[str]) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for voice in voices:
        language = str(locale_of(voice)).partition("-")[0]
        found[language] = (*found.get(language, ()), voice)
    return found


def _file(voice: str) -> str:
    return f"{VOICES}{voice}.bin"


def _voices_among(files: Iterable[str]) -> list[str]:
    """Those that we can phonemise for: the stock voices, the other English ones, then the rest."""
    names = {match[1] for match in map(_VOICE_FILE.fullmatch, files) if match}
    stock = [voice for each in _STOCK.values() for voice in each.values() if voice in names]
    others = sorted(filter(locale_of, names), key=lambda it: (str(locale_of(it))[:2] != "en", it))
    return list(dict.fromkeys([*stock, *others]))
