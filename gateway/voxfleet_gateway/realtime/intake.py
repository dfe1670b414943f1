"""Makes items of what a client writes."""

from voxfleet_gateway.audio.wire import WireDecoder
from voxfleet_gateway.realtime.call import Call
from voxfleet_gateway.realtime.client_events import MOST_AUDIO_BYTES, Content, ItemFields
from voxfleet_gateway.realtime.items import FunctionCall, FunctionOutput, Item, Message, Role
from voxfleet_gateway.realtime.outbox import new_id
from voxfleet_gateway.realtime.parts import Part, Text
from voxfleet_gateway.realtime.scribe import Scribe
from voxfleet_gateway.realtime.utterance import Stretch
from voxfleet_gateway.routes.fields import from_base64
from voxfleet_shared.errors import InvalidRequestError


def item_from(fields: ItemFields, call: Call, scribe: Scribe) -> Item:
    item_id = fields.id or new_id("item")
    match fields:
        case ItemFields(type="message", role=str(role), content=list(content)):
            parts = [_part(each, role, call, scribe) for each in content]
            return Message(role, parts, id=item_id)
        case ItemFields(type="function_call", name=str(name), arguments=str(arguments)):
            return FunctionCall(fields.call_id or new_id("call"), name, arguments, id=item_id)
        case ItemFields(type="function_call_output", call_id=str(call_id), output=str(output)):
            return FunctionOutput(call_id, output, id=item_id)
    return call.history.find(item_id, "item_not_found", "id")


def audio_from(text: str, param: str) -> bytes:
    if len(data := from_base64(text, param, "The audio")) > MOST_AUDIO_BYTES:
        message = f"An event may hold {MOST_AUDIO_BYTES >> 20} MiB of audio."
        raise InvalidRequestError(message, param=param)
    return data


def _part(content: Content, role: Role, call: Call, scribe: Scribe) -> Part:
    side = "output" if role == "assistant" else "input"
    if content.type.endswith("text"):
        return Text(f"{side}_text", content.text or "")
    if role != "user" or not content.audio:
        return Text("input_text" if role == "system" else f"{side}_audio", content.transcript or "")
    decoder = WireDecoder(call.options.audio.input.format.type)
    if not len(samples := decoder.feed(audio_from(content.audio, "content.audio"))):
        raise InvalidRequestError("The audio is empty.", param="content.audio")
    return scribe.hear([Stretch(samples)])
