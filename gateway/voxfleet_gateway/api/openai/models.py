"""GET /v1/models."""

import time

from fastapi import APIRouter, Request

from voxfleet_gateway.catalog import Catalog
from voxfleet_gateway.schemas.fleet import ModelList, ModelObject
from voxfleet_shared.aliases import ALIASES
from voxfleet_shared.messages import Capability

router = APIRouter(prefix="/v1/models", tags=["models"])

_STARTED = int(time.time())


@router.get("", summary="List the models, then their aliases")
async def list_models(request: Request) -> ModelList:
    catalog: Catalog = request.state.backend.catalog
    aliases = (alias for alias, capability in ALIASES.items() if catalog.default(capability))
    ids = dict.fromkeys([*catalog.names(), *aliases])
    return {"object": "list", "data": [_describe_model(catalog, each) for each in ids]}


@router.get("/{model:path}", summary="Show a model")
async def retrieve_model(request: Request, model: str) -> ModelObject:
    return _describe_model(request.state.backend.catalog, model)


def _describe_model(catalog: Catalog, model_id: str) -> ModelObject:
    model = ModelObject(id=model_id, object="model", created=_STARTED, owned_by="voxfleet")
    name = catalog.name_of(model_id, ALIASES.get(model_id, Capability.TRANSCRIPTION))
    if name != model_id:
        return model | {"alias_of": name}
    if not (card := catalog.card(name)):
        return model
    return model | {
        "family": card.family,
        "source": card.source,
        "capabilities": list(card.capabilities),
        "languages": list(card.languages),
        "context": card.context,
    }
