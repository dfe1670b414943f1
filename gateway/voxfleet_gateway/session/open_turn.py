"""A turn that is still being spoken, and the work that is already being done on it."""

import asyncio

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.session.call import Call
from voxfleet_gateway.session.captions import Caption
from voxfleet_gateway.session.outbox import new_id
from voxfleet_gateway.session.scribe import Scribe
from voxfleet_gateway.session.tape import Tape
from voxfleet_gateway.session.utterance import Stretch, Utterance
from voxfleet_shared.messages import SAMPLE_RATE

_SETTLING_S = 10
"""So much speech before a pause is heard well enough alone, and is not transcribed again."""


class OpenTurn:
    """It is made of the stretches that are settled, and then all that is on the tape."""

    def __init__(self, call: Call, scribe: Scribe, tape: Tape) -> None:
        self.item_id = new_id("item")
        self.caption = Caption(call.outbox, self.item_id)
        self.start = tape.start
        self.is_announced = False
        self._call = call
        self._scribe = scribe
        self._tape = tape
        self._settled: list[Stretch] = []
        self._before_pause: Stretch | None = None
        self._captioning: asyncio.Task[None] | None = None
        self._captioned_to = tape.end

    @property
    def held_samples(self) -> int:
        return len(self._tape) + sum(len(stretch.samples) for stretch in self._settled)

    def pause(self, position: int) -> Utterance:
        """What the turn comes to if nothing more is said."""
        self._stop_captioning()
        self._before_pause = self._before_pause or Stretch(self._tape.copy_before(position))
        return self._scribe.hear([*self._settled, self._before_pause])

    @property
    def paused_s(self) -> float:
        """How much has followed what `pause` took."""
        taken = len(self._before_pause.samples) if self._before_pause else len(self._tape)
        return (len(self._tape) - taken) / SAMPLE_RATE

    def resume(self) -> None:
        if self._before_pause and self._before_pause.seconds >= _SETTLING_S:
            self._settle()
        self.doubt()

    def doubt(self) -> None:
        """Drop the work on what is not settled."""
        self._stop_captioning()
        if self._before_pause:
            self._before_pause.cancel()
            self._before_pause = None

    def abandon(self) -> None:
        self.doubt()
        for stretch in self._settled:
            stretch.cancel()

    def settle_until(self, position: int) -> None:
        if self._tape.start < position:
            self.doubt()
            self.pause(position)
            self._settle()

    def keep_only_text(self) -> None:
        self.settle_until(self._tape.end)
        for stretch in self._settled:
            stretch.drop_samples()

    def keep_captioning(self, every_s: float) -> None:
        is_busy = self._before_pause or (self._captioning and not self._captioning.done())
        if not is_busy and self._tape.end - self._captioned_to >= every_s * SAMPLE_RATE:
            self._captioned_to = self._tape.end
            if self._scribe.has_time_for_partial():
                latest = Stretch(self._tape.copy_before(self._tape.end))
                so_far = self._scribe.hear([*self._settled, latest])
                self._captioning = self._call.tasks.create_task(self._caption(so_far))
                self._captioning.add_done_callback(lambda _: latest.cancel())

    async def _caption(self, so_far: Utterance) -> None:
        if isinstance(transcript := await so_far.transcript(), Transcript):
            self.caption.suggest(transcript.text)

    def _settle(self) -> None:
        assert self._before_pause
        self._tape.drop_before(self._tape.start + len(self._before_pause.samples))
        self._settled.append(self._before_pause)
        self._before_pause = None

    def _stop_captioning(self) -> None:
        if self._captioning:
            self._captioning.cancel()
