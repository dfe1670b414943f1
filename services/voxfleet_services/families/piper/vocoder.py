"""Piper's vocoder stage."""

import contextlib
import functools
import json
import logging
import re
import threading
from collections.abc import Iterator

import numpy as np
import onnxruntime
from piper import PiperConfig, PiperVoice, SynthesisConfig

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.checkpoint.hub import RefusedError
from voxfleet_services.families.piper.library import VoiceLibrary
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import LOW_PRIORITY
from voxfleet_shared.errors import InvalidRequestError, SetupError, UnavailableError
from voxfleet_shared.speech import AudioChunk, SynthesisTask
from voxfleet_shared.validation import describe_unknown

log = logging.getLogger(__name__)

_MAX_SESSIONS = 12
_SENTENCE_GAP_S = 0.15
_SYNTHESIS = SynthesisConfig(volume=0.9)  # Headroom for resampling's peaks.
_CONTROL_SEQUENCES = re.compile(r"[\x00-\x1f]|(?<=\[)(?=\[)")
"""eSpeak treats control characters as commands, and Piper treats double brackets as phonemes."""


class PiperVocoder:
    variant = "float32, always on the CPU"

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        if runtime.dtype not in ("auto", "float32"):
            raise SetupError(f"Piper's voices are float32, not {runtime.dtype}")
        logging.getLogger("piper").setLevel(logging.ERROR)  # Its warnings quote the text.
        self._library = VoiceLibrary(checkpoint)
        self._library.fetch(self._library.default)
        self._checkpoint = checkpoint
        self._threads = runtime.cores.max_threads
        self._load_cached = functools.lru_cache(_MAX_SESSIONS)(self._load)
        self._unavailable = dict[str, threading.Lock]()
        """Voices whose download failed. Each lock is held while that download is being retried."""

    def warm_up(self) -> None:
        for ahead in (False, True):
            task = SynthesisTask(text="1, 2.", voice=self._library.default, ahead=ahead)
            list(self.synthesise(task))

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

    def synthesise(self, task: SynthesisTask) -> Iterator[AudioChunk]:
        text, voice = task.text, task.voice
        # Two chunks on half the threads each take less time than one after the other on all.
        threads = max(1, self._threads // 2) if task.ahead else self._threads
        # At low priority use only the calling thread: pool threads would not be niced with it.
        model = self._load_cached(voice, 1 if LOW_PRIORITY.get() else threads)
        rate = model.config.sample_rate
        try:
            sentences = list(model.synthesize(_CONTROL_SEQUENCES.sub(" ", text), _SYNTHESIS))
        except ImportError as error:
            raise InvalidRequestError(
                f"The voice '{voice}' needs {error.name}, from one of piper-tts's extras.",
                param="voice",
            ) from None
        gap = np.zeros(round(_SENTENCE_GAP_S * rate), np.float32)
        parts = [part for each in sentences for part in (each.audio_float_array, gap)]
        yield AudioChunk.of(np.concatenate(parts or [gap]), rate)

    def _retry(self, voice: str, retrying: threading.Lock) -> None:
        try:
            with contextlib.suppress(InvalidRequestError, UnavailableError):
                self.fetch(voice, or_default=False)
        finally:
            retrying.release()

    def _load(self, voice: str, threads: int) -> PiperVoice:
        path = self._library.fetch(voice)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Threads that spin after a chunk would take CPU time from other workers.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            config = PiperConfig.from_dict(json.loads(path.with_suffix(".onnx.json").read_bytes()))
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no narrower base.
            reason = repr(error)[:200]
            raise SetupError(
                f"cannot load {path.name} in {self._checkpoint.source}: {reason}"
            ) from None
        return PiperVoice(session, config, download_dir=self._checkpoint.cache_dir)
