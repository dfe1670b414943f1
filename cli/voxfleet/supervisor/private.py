"""A quiet fleet of one model, which a command starts for its own use."""

import contextlib
from collections.abc import AsyncIterator

from voxfleet.supervisor.fleet import running_fleet
from voxfleet.supervisor.plan import Plan, make_plan
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.serving import listen, url_of

MODEL = "model"


def private_plan(settings: Settings, model: ModelConfig) -> Plan:
    private = {"models": {MODEL: model}, "defaults": {}, "replicas": {}, "redis_url": None}
    return make_plan(settings.model_copy(update=private | {"log_level": "warning"}))


@contextlib.asynccontextmanager
async def private_fleet(plan: Plan) -> AsyncIterator[str]:
    """The block gets its address."""
    with listen("127.0.0.1", 0) as listener:
        async with running_fleet(plan, listener):
            yield url_of(listener)
