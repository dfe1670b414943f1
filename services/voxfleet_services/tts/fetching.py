"""Fetches a built-in voice when it is first used, and substitutes for one that cannot be had."""

import contextlib
import logging
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Protocol

from voxfleet_services.checkpoint.hub import RefusedError
from voxfleet_shared.errors import InvalidRequestError, SetupError, UnavailableError
from voxfleet_shared.validation import describe_unknown

log = logging.getLogger(__name__)


class Library(Protocol):
    @property
    def voices(self) -> Collection[str]: ...

    @property
    def default(self) -> str: ...

    def fetch(self, name: str) -> Path: ...


class VoiceFetcher:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._unavailable = dict[str, threading.Lock]()
        """Voices whose download failed. Each lock is held while that download is being retried."""

    def fetch(self, voice: str, or_default: bool) -> str:
        if voice not in self._library.voices:
            raise InvalidRequestError(
                describe_unknown("voice", voice, self._library.voices), param="voice"
            )
        if or_default and (retrying := self._unavailable.get(voice)):
            # Retry in the background, because the hub may take a minute to time out.
            if retrying.acquire(blocking=False):
                threading.Thread(target=self._retry, args=(voice, retrying), daemon=True).start()
            return self._library.default
        try:
            self._library.fetch(voice)
        except SetupError as error:
            if not or_default:
                kind = InvalidRequestError if isinstance(error, RefusedError) else UnavailableError
                raise kind(f"Cannot get the voice '{voice}': {error}", param="voice") from None
            log.warning("using %s in place of %s: %s", self._library.default, voice, error)
            self._unavailable[voice] = threading.Lock()
            return self._library.default
        self._unavailable.pop(voice, None)
        return voice

    def _retry(self, voice: str, retrying: threading.Lock) -> None:
        try:
            with contextlib.suppress(InvalidRequestError, UnavailableError):
                self.fetch(voice, or_default=False)
        finally:
            retrying.release()
