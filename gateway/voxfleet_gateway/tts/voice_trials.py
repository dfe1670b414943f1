"""Tries a voice out before it is needed, which downloads and loads it.

A stream's warnings go in its headers, so a voice that will fail has to do so before any audio.
"""

import asyncio
import contextlib
import time

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.tts.synthesis import ChunkRequest, synthesise_chunk
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_gateway.tts.voices.voice import Voice
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.messages import Priority

TRIAL_TEXT = "1"
"""Every language has a reading for it."""
_RETRY_S = 30


class VoiceTrials:
    """One request's. It waits up to `wait_s` in all, and a slower download goes on without it."""

    def __init__(
        self, backend: Backend, selection: VoiceSelection, priority: Priority, wait_s: float
    ) -> None:
        self._backend, self._selection, self._priority = backend, selection, priority
        self._wait_s = wait_s
        self._usable: dict[tuple[str, str], bool] = {}

    async def try_all(self) -> None:
        """Try the voices that the text is known to need, and any that replace them."""
        while untried := [it for it in self._selection.voices() if it.key not in self._usable]:
            for voice in untried:
                self._start(voice)
            for voice in untried:
                await self.is_usable(voice)

    async def is_usable(self, voice: Voice) -> bool:
        """Only an optional voice can be done without. Any other's failure is raised."""
        if voice.key in self._usable:
            return self._usable[voice.key]
        trial, started = self._start(voice), time.monotonic()
        if not trial.done():
            await asyncio.wait([trial], timeout=self._wait_s)
            self._wait_s = max(self._wait_s - (time.monotonic() - started), 0)
        outcome = trial.result() if trial.done() else None
        if isinstance(outcome, str):
            self._selection.record_substitute(voice, outcome)
        elif voice.is_optional:
            self._selection.record_lost(voice)
        elif outcome:
            raise type(outcome)(outcome.message, param=outcome.param, code=outcome.code)
        return self._usable.setdefault(voice.key, isinstance(outcome, str) or not voice.is_optional)

    def _start(self, voice: Voice) -> asyncio.Task[str | VoxfleetError]:
        trials, key = self._backend.voice_trials, (*voice.key, voice.is_stock)
        if not (trial := trials.get(key)):
            trial = trials[key] = asyncio.create_task(self._run(voice))

            def forget_failure(_: object) -> None:
                if trial.cancelled() or trial.exception() or trial.result():
                    asyncio.get_running_loop().call_later(_RETRY_S, trials.pop, key, None)

            trial.add_done_callback(forget_failure)
        return trial

    async def _run(self, voice: Voice) -> str | VoxfleetError:
        """The voice's failure, or the name of its substitute, if it has one."""
        if voice.reference:
            return ""
        chunk = ChunkRequest(
            TRIAL_TEXT, voice, "", 0, False, False, self._priority, or_default=voice.is_stock
        )
        try:
            async with contextlib.aclosing(synthesise_chunk(self._backend, chunk)) as parts:
                return (await anext(parts)).substitute
        except VoxfleetError as error:
            return error if is_voice_failure(error) else ""


def is_voice_failure(error: VoxfleetError) -> bool:
    """The voice cannot be downloaded or run, as opposed to a failure of its worker."""
    return error.param == "voice"
