"""Makes items of what a client writes."""

import asyncio
from collections.abc import Iterator, Sequence

from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.audio.wire import WireDecoder
from voxfleet_gateway.session.call import Call
from voxfleet_gateway.session.client_events import Content, ItemFields
from voxfleet_gateway.session.history import check_size
from voxfleet_gateway.session.items import FunctionCall, FunctionOutput, Item, Message, Role
from voxfleet_gateway.session.outbox import new_id
from voxfleet_gateway.session.parts import Part, Text
from voxfleet_gateway.session.scribe import Scribe
from voxfleet_gateway.session.utterance import LONGEST_TURN_S, Stretch
from voxfleet_shared.errors import InvalidRequestError

_MOST_CLIPS = 100


async def items_from(given: Sequence[ItemFields], call: Call, scribe: Scribe) -> list[Item]:
    """Of one event."""
    clips = iter(await _clips(given, call, scribe))
    has_references = any(it.type == "item_reference" for it in given)
    known = {item.id: item for item in call.history.items} if has_references else {}
    items = []
    for fields in given:
        item_id = fields.id or new_id("item")
        item: Item
        match fields:
            case ItemFields(type="message", role=str(role), content=list(content)):
                item = Message(role, [_part(it, role, clips, scribe) for it in content], id=item_id)
            case ItemFields(type="function_call", name=str(name), arguments=str(arguments)):
                item = FunctionCall(fields.call_id or new_id("call"), name, arguments, id=item_id)
            case ItemFields(type="function_call_output", call_id=str(call_id), output=str(output)):
                item = FunctionOutput(call_id, output, id=item_id)
            case _:
                item = known.get(item_id) or call.history.find(item_id, "item_not_found", "id")
        items.append(item)
    check_size(items)
    return items


async def _clips(given: Sequence[ItemFields], call: Call, scribe: Scribe) -> list[Samples]:
    messages = (it for it in given if it.type == "message" and it.role == "user")
    parts = (part for message in messages for part in message.content or ())
    if not (sounds := [it.audio for it in parts if it.audio and not it.type.endswith("text")]):
        return []
    format = call.options.audio.input.format.type
    if len(sounds) > _MOST_CLIPS or format.seconds_in(sum(map(len, sounds))) > LONGEST_TURN_S:
        message = f"An event's items may hold {_MOST_CLIPS} clips, of {LONGEST_TURN_S} s in all."
        raise InvalidRequestError(message, param="content.audio")
    await scribe.catch_up()  # Also with the clips of events that were then refused.
    clips = await asyncio.to_thread(lambda: [WireDecoder(format).feed(it) for it in sounds])
    if not all(map(len, clips)):
        raise InvalidRequestError("The audio is empty.", param="content.audio")
    return clips


def _part(content: Content, role: Role, clips: Iterator[Samples], scribe: Scribe) -> Part:
    side = "output" if role == "assistant" else "input"
    if content.type.endswith("text"):
        return Text(f"{side}_text", content.text or "")
    if role != "user" or not content.audio:
        return Text("input_text" if role == "system" else f"{side}_audio", content.transcript or "")
    return scribe.hear([Stretch(next(clips))])
