"""A recording's passages with their speakers, where each has a channel of their own."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence

from voxfleet_gateway.asr.diarization.names import letters
from voxfleet_gateway.asr.diarization.turns import turns
from voxfleet_gateway.asr.transcriber import Transcriber
from voxfleet_gateway.asr.transcript import Passage, following, spread_over_speech
from voxfleet_gateway.audio.decoding import Source
from voxfleet_gateway.schemas import notices
from voxfleet_shared.concurrency import all_of
from voxfleet_shared.errors import InvalidRequestError

_MOST_CHANNELS = 8
_ROOM_FOR_A_REPLY_S = 0.6


async def by_channel(
    hearing: Transcriber, names: Sequence[str], source: Source
) -> AsyncGenerator[Passage]:
    """In the order that they start."""
    labels = channel_labels(names, source.channel_count)
    channels = await asyncio.to_thread(source.by_channel)
    hearing.notices.extend([notices.ONE_CHANNEL] * (len(channels) == 1))
    hearing.request.memory.merged_up_to(0)
    async with contextlib.AsyncExitStack() as stack:
        streams = [
            await stack.enter_async_context(contextlib.aclosing(_turns(hearing, *each)))
            for each in zip(channels, labels, strict=True)
        ]

        async def head(stream: AsyncGenerator[Passage]) -> Passage | None:
            return await anext(stream, None)

        heads, previous = await all_of(map(head, streams)), None
        while waiting := [(each.start, at, each) for at, each in enumerate(heads) if each]:
            _, channel, first = min(waiting)
            hearing.request.memory.merged_up_to(first.start)
            yield (previous := following(first, previous))
            heads[channel] = await head(streams[channel])


def channel_labels(names: Sequence[str], count: int) -> Sequence[str]:
    if count > _MOST_CHANNELS:
        raise InvalidRequestError(
            f"The recording has {count} channels; up to {_MOST_CHANNELS} can be kept separate.",
            param="channels",
        )
    if names and len(names) != count:
        raise InvalidRequestError(
            f"Give one name for each channel: the recording has {count}, not {len(names)}.",
            param="known_speaker_names",
        )
    return names or [letter for letter, _ in zip(letters(), range(count), strict=False)]


async def _turns(hearing: Transcriber, channel: Source, label: str) -> AsyncGenerator[Passage]:
    async with contextlib.aclosing(hearing.passages(channel)) as passages:
        async for passage, window in passages:
            spread = spread_over_speech(passage, window)
            speakers = [label] * len(spread.words)
            for turn in turns(spread, speakers, window.speech, _ROOM_FOR_A_REPLY_S):
                yield turn
