"""Takes each of a client's events to the part that handles it. A bad one changes nothing."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.errors import error_body, explained
from voxfleet_gateway.schemas.json_parsing import json_fields
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.session import client_events as events
from voxfleet_gateway.session.call import Call
from voxfleet_gateway.session.captions import Caption
from voxfleet_gateway.session.client_events import within
from voxfleet_gateway.session.history import History
from voxfleet_gateway.session.intake import items_from
from voxfleet_gateway.session.items import Message
from voxfleet_gateway.session.listener import Listener
from voxfleet_gateway.session.models import check
from voxfleet_gateway.session.options import Json, Options
from voxfleet_gateway.session.outbox import Outbox, new_id
from voxfleet_gateway.session.reading import reading_in
from voxfleet_gateway.session.responder import Responder
from voxfleet_gateway.session.scribe import Scribe
from voxfleet_gateway.session.utterance import Utterance
from voxfleet_shared.errors import InvalidRequestError, VoxfleetError


class Session:
    def __init__(
        self, backend: Backend, options: Options, outbox: Outbox, tasks: asyncio.TaskGroup
    ) -> None:
        self._id = new_id("sess")
        self._call = Call(backend, options, outbox, History(outbox), tasks)
        self._scribe = Scribe(self._call)
        self._responder = Responder(self._call)
        self._listener = Listener(self._call, self._scribe, self._responder)

    def greet(self, notices: Sequence[Notice]) -> None:
        self._show("session.created", notices)

    async def receive(self, message: bytes) -> None:
        fields: Json = {}

        def parse() -> events.ClientEvent:
            fields.update(json_fields(message, "The event", "invalid_json"))
            return events.parse(fields)

        try:
            await self._handle(await offload(len(message), parse), len(message))
        except Exception as error:
            tell_of(self._call.outbox, explained(error), fields.get("event_id"))

    async def _handle(self, event: events.ClientEvent, size: int) -> None:  # noqa: C901
        history = self._call.history
        match event:
            case events.Append():
                await self._listener.append(event.audio)
            case events.Commit():
                self._listener.commit()
            case events.Clear():
                self._listener.clear()
            case events.UpdateSession():
                await self._update(event.session, size)
            case events.CreateResponse():
                await self._respond(event.response, size)
            case events.CancelResponse():
                self._responder.cancel(event.response_id)
            case events.CreateItem():
                await self._add(event)
            case events.RetrieveItem():
                history.retrieve(event.item_id)
            case events.DeleteItem():
                history.delete(event.item_id)
            case events.TruncateItem():
                history.truncate(event.item_id, event.content_index, event.audio_end_ms)

    async def _update(self, changes: Json, size: int) -> None:
        call = self._call
        with within("session"):
            if changes.get("type") is None:
                message = "A session needs its 'type': 'realtime' or 'transcription'."
                raise InvalidRequestError(message, param="type", code="missing_required_parameter")
            options = await offload(size, lambda: call.options.updated(changes))
            notices = await check(call.backend, options)
        call.options = options
        self._responder.drop_draft()
        self._listener.take_new_options()
        self._show("session.updated", notices)

    async def _respond(self, fields: events.ResponseFields, size: int) -> None:
        call = self._call
        if not call.options.converses:
            message = "A transcription session gives no responses; set its type to 'realtime'."
            raise InvalidRequestError(message, param="type")
        with within("response"):
            options = await offload(size, lambda: call.options.updated(fields.overrides()))
            options.offered_tools()
            if options.audio.input != call.options.audio.input:
                raise InvalidRequestError("Only a session sets the input.", param="audio.input")
            if fields.audio:
                await check(call.backend, options)
            searched = 64 * len(options.instructions) * bool(fields.input)  # Patterns are slow.
            reading = await offload(searched, lambda: reading_in(fields, options))
        if reading:
            self._responder.read_aloud(fields, options, reading)
        elif fields.input is None:
            self._responder.answer(fields, options, call.history.items)
        else:
            with within("response.input"):
                items = await items_from(fields.input, call, self._scribe)
            self._responder.answer(fields, options, items)

    async def _add(self, event: events.CreateItem) -> None:
        call = self._call
        with within("item"):
            [item] = await items_from([event.item], call, self._scribe)
        call.history.add(item, event.previous_item_id)
        for index, part in enumerate(item.parts if isinstance(item, Message) else ()):
            if isinstance(part, Utterance):
                self._scribe.conclude(part, Caption(call.outbox, item.id, index))
        await self._scribe.catch_up()

    def _show(self, event: str, notices: Sequence[Notice]) -> None:
        self._call.outbox.emit(event, session=shown(self._call.options, self._id, notices))


def shown(options: Options, session_id: str, notices: Sequence[Notice]) -> Json:
    warnings = {"warnings": [*map(asdict, notices)]} if notices else {}
    return {"id": session_id, **options.view(), **warnings}


def tell_of(outbox: Outbox, error: VoxfleetError, event_id: object = None) -> None:
    is_id = isinstance(event_id, str) and len(event_id) <= events.LONGEST_EVENT_ID
    cause = {"event_id": event_id if is_id else None}
    outbox.emit("error", error=error_body(error)["error"] | cause)
