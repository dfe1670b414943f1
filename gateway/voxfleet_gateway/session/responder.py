"""Starts and stops a call's responses. Only one at a time writes to the conversation."""

import asyncio
import math
import time
from collections.abc import Iterable, Sequence

from prometheus_client import Counter

from voxfleet_gateway.schemas.fields import MOST_TEXT
from voxfleet_gateway.session.answer import Answer, prime
from voxfleet_gateway.session.audio_options import TurnDetection
from voxfleet_gateway.session.call import Call
from voxfleet_gateway.session.client_events import ResponseFields
from voxfleet_gateway.session.items import Item, Message
from voxfleet_gateway.session.options import Options
from voxfleet_gateway.session.parts import Text
from voxfleet_gateway.session.reading import Reading
from voxfleet_gateway.session.response import Response
from voxfleet_shared.errors import InvalidRequestError

_MOST_ANSWERS = 16
_MOST_READINGS = 1000
_PLAIN = ResponseFields()
_DRAFTS = Counter("voxfleet_drafts", "Answers begun in a pause", ["outcome"])


class Responder:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._answers: dict[str, Response] = {}
        self._readings: dict[str, Response] = {}
        self._reading_queue = asyncio.Lock()
        self._draft: Response | None = None
        self._draft_revision = 0
        self._owed_since: float | None = None
        """A turn ended then, while a response was still going on."""
        self._priming: asyncio.Task[None] | None = None
        self._plays_until = math.inf

    @property
    def awaits_user(self) -> bool:
        """Something has been said, and has been played."""
        return not self._active and time.monotonic() >= self._plays_until

    def answer(self, fields: ResponseFields, options: Options, items: Sequence[Item]) -> None:
        _check_alone(fields, self._active)
        _check_room(self._answers, _MOST_ANSWERS)
        self._open(self._begun(fields, options, items), self._answers)

    def read_aloud(self, fields: ResponseFields, options: Options, reading: Reading) -> None:
        _check_alone(fields, self._answers.values())  # Readings take turns among themselves.
        _check_room(self._readings, _MOST_READINGS)
        waiting = sum(response.held_characters for response in self._readings.values())
        if waiting + len(reading.text) > MOST_TEXT:
            message = f"Readings of {MOST_TEXT:,} characters may wait; wait for one to end."
            raise InvalidRequestError(message, code="too_many_responses")
        answer = Answer(self._call.backend, options.for_reading(), reading)
        self._open(Response(self._call, answer, fields, self._reading_queue), self._readings)

    def cancel(self, response_id: str | None) -> None:
        """With no id, the one that writes to the conversation."""
        named = (self._answers | self._readings).get(response_id or "")
        if not (found := [named] if named else [] if response_id else self._active):
            raise InvalidRequestError(
                "Cancellation failed: no active response found.", code="response_cancel_not_active"
            )
        for response in found:
            response.cancel("client_cancelled")

    def yield_the_floor(self, rules: TurnDetection) -> None:
        """The user has begun to speak."""
        call = self._call
        if rules.interrupt_response:
            self._owed_since = None
            for response in self._active:
                response.cancel("turn_detected")
        is_priming = self._priming and not self._priming.done()
        if rules.create_response and call.options.converses and not (self._active or is_priming):
            items = [*call.history.items, Message("user", [Text("input_text", "…")])]
            self._priming = call.tasks.create_task(prime(call.backend, call.options, items))

    def draft(self, turn: Message) -> None:
        """Begin the answer to a turn that may be over."""
        call = self._call
        if call.options.converses and not self._active:
            self._draft = self._begun(_PLAIN, call.options, [*call.history.items, turn])
            self._draft_revision = call.history.revision

    def drop_draft(self) -> None:
        if self._draft:
            _DRAFTS.labels("dropped").inc()
            self._draft.discard()
            self._draft = None

    def take_draft(self) -> Response | None:
        """If nothing has happened that it does not know of."""
        if self._active or self._draft_revision != self._call.history.revision:
            self.drop_draft()
        draft, self._draft = self._draft, None
        _DRAFTS.labels("used").inc(bool(draft))
        return draft

    def answer_turn(self, draft: Response | None, spoken_at: float) -> None:
        call = self._call
        if self._active:
            self._owed_since = spoken_at
        elif call.options.converses:
            response = draft or self._begun(_PLAIN, call.options, call.history.items)
            self._open(response, self._answers, spoken_at)

    @property
    def _active(self) -> list[Response]:
        responses = (*self._answers.values(), *self._readings.values())
        return [response for response in responses if response.in_conversation]

    def _begun(self, fields: ResponseFields, options: Options, items: Sequence[Item]) -> Response:
        return Response(self._call, Answer(self._call.backend, options, tuple(items)), fields)

    def _open(
        self, response: Response, among: dict[str, Response], spoken_at: float | None = None
    ) -> None:
        def ended(response: Response) -> None:
            del among[response.id]
            if response.in_conversation:
                self._plays_until = response.output.plays_until
                spoken_at, self._owed_since = self._owed_since, None
                # After a call the client asks for a response, which answers that turn as well.
                if spoken_at and not response.output.has_calls:
                    self.answer_turn(None, spoken_at)

        among[response.id] = response
        response.open(ended, spoken_at)


def _check_alone(fields: ResponseFields, others: Iterable[Response]) -> None:
    rival = next((other for other in others if other.in_conversation), None)
    if rival and fields.conversation == "auto":
        raise InvalidRequestError(
            f"Conversation already has an active response in progress: {rival.id}. "
            "Wait for it to end, or cancel it.",
            code="conversation_already_has_active_response",
        )


def _check_room(responses: dict[str, Response], most: int) -> None:
    if len(responses) >= most:
        message = f"A session may have {most} such responses under way; wait for one to end."
        raise InvalidRequestError(message, code="too_many_responses")
