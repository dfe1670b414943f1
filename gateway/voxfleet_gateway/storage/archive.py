"""The shelves, and what is on each."""

import functools
from typing import NoReturn

from voxfleet_gateway.storage.shelf import Record, Shelf
from voxfleet_gateway.storage.volume import Volume, keep_sweeping
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import NotFoundError

LONGEST_SECRET_S = 7200


class Archive:
    def __init__(self, settings: Settings, volume: Volume, key: str) -> None:
        folder, self._ttl_s = settings.data_dir, settings.embedding_ttl_s
        shelf = functools.partial(Shelf, volume=volume, key=key)
        self.clips = shelf(folder / "embeddings", "emb", self._ttl_s)
        """`model`, and `samples` at 16 kHz; or a client's own `embeddings`, for some `weights`."""
        self.spoken_replies = shelf(folder / "replies", "audio", self._ttl_s)
        """`transcript`."""
        self.voices = shelf(folder / "voices", "voice", most=settings.max_voices)
        """`name`, `consent`, `transcript`, and `samples` at 24 kHz."""
        self.consents = shelf(folder / "consents", "cons", most=settings.max_voices)
        """`name`, `language`, and the `recording` as it was uploaded."""

    async def clip(self, embedding_id: str, param: str) -> Record:
        if record := await self.clips.find(embedding_id):
            return record
        raise NotFoundError(
            f"The embedding {embedding_id[:80]!r} has expired, or never existed.",
            param=param,
            code="embedding_not_found",
        )

    async def keep_sweeping(self) -> NoReturn:
        shelves = self.clips, self.spoken_replies, self.voices, self.consents
        await keep_sweeping([each.sweep for each in shelves], self._ttl_s)


def secrets_shelf(settings: Settings, volume: Volume) -> Shelf:
    """`session`, as JSON, and the name of the `key`. All keys share it: a secret names none."""
    return Shelf(settings.data_dir / "secrets", "secret", LONGEST_SECRET_S, volume=volume, key=None)
