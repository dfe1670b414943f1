"""Shares requests among the gateways that are ready, as a load balancer would."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx2
import openai
from prometheus_client.parser import text_string_to_metric_families

from tests.chaos.replica import Replica
from tests.chaos.waiting import until


@dataclass(eq=False)
class Gateway:
    replica: Replica
    url: str
    http: httpx2.AsyncClient
    sdk: openai.AsyncOpenAI
    open: int = 0
    """How many requests it is answering."""

    @contextlib.contextmanager
    def in_use(self) -> Iterator["Gateway"]:
        self.open += 1
        try:
            yield self
        finally:
            self.open -= 1

    async def get(self, path: str, **query: Any) -> httpx2.Response:
        return (await self.http.get(path, params=query)).raise_for_status()

    async def metric(self, name: str) -> float:
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        return sum(s.value for family in families for s in family.samples if s.name == name)


class Balancer:
    def __init__(self) -> None:
        self.gateways: list[Gateway] = []
        self._clients = contextlib.AsyncExitStack()

    async def admit(self, replica: Replica) -> None:
        url = await replica.address()
        http = httpx2.AsyncClient(base_url=url, timeout=None, trust_env=False)
        await self._clients.enter_async_context(http)

        async def is_ready() -> bool:
            return (await http.get("/readyz")).is_success

        await until(is_ready, every_s=0.25)
        sdk = openai.AsyncOpenAI(
            base_url=f"{url}/v1", api_key="unused", max_retries=0, timeout=None, http_client=http
        )
        self.gateways.append(Gateway(replica, url, http, sdk))

    def next(self) -> Gateway:
        self.gateways.append(self.gateways.pop(0))
        return self.gateways[-1]

    async def get(self, path: str, **query: Any) -> httpx2.Response:
        with self.next().in_use() as gateway:
            return await gateway.get(path, **query)

    async def aclose(self) -> None:
        await self._clients.aclose()
