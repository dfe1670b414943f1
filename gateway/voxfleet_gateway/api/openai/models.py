"""GET /v1/models."""

import time
from typing import Any

from fastapi import APIRouter, Request

from voxfleet_gateway.catalog import Catalog
from voxfleet_shared.aliases import ALIASES
from voxfleet_shared.messages import Capability

router = APIRouter(prefix="/v1/models", tags=["models"])

_STARTED = int(time.time())


@router.get("")
async def list_models(request: Request) -> dict[str, Any]:
    catalog: Catalog = request.state.backend.catalog
    aliases = (alias for alias, capability in ALIASES.items() if catalog.default(capability))
    ids = dict.fromkeys([*catalog.names(), *aliases])
    return {"object": "list", "data": [_entry(catalog, each) for each in ids]}


@router.get("/{model:path}")
async def retrieve_model(request: Request, model: str) -> dict[str, Any]:
    return _entry(request.state.backend.catalog, model)


def _entry(catalog: Catalog, model_id: str) -> dict[str, Any]:
    entry = {"id": model_id, "object": "model", "created": _STARTED, "owned_by": "voxfleet"}
    name = catalog.name_of(model_id, ALIASES.get(model_id, Capability.TRANSCRIPTION))
    if name != model_id:
        return entry | {"alias_of": name}
    card = catalog.card(name)
    shown = {"family", "source", "capabilities", "languages", "context"}
    return entry | (card.model_dump(include=shown) if card else {})
