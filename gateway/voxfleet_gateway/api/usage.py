"""GET /v1/usage."""

from fastapi import APIRouter, Request

from voxfleet_gateway.api.bodies import nest_fields
from voxfleet_gateway.api.openapi import query_parameters
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.usage import utc_today
from voxfleet_gateway.schemas.usage import UsageList, UsageQuery

router = APIRouter(prefix="/v1/usage", tags=["usage"])


@router.get(
    "",
    summary="Show this key's usage, by day and model",
    openapi_extra=query_parameters(UsageQuery),
)
async def list_usage(request: Request) -> UsageList:
    backend: Backend = request.state.backend
    query = UsageQuery.parse(nest_fields(request.query_params.multi_items()))
    totals = await backend.usage.read(*query.days(utc_today()))
    return {
        "data": [
            {
                "date": day,
                "model": model,
                "requests": usage.requests,
                "audio_seconds": round(usage.audio_seconds, 3),
                "characters": usage.characters,
                "input_tokens": usage.input_tokens,
                "output_tokens": usage.output_tokens,
            }
            for (day, model), usage in totals.items()
        ]
    }
