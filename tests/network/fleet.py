"""A fleet in which Redis, the gateway and each worker have a host of their own."""

import contextlib
import json
from dataclasses import dataclass

import psutil

from tests.network.hosts import Host
from tests.network.secure_redis import SecureRedis
from tests.support.processes import VOXFLEET, Gateway, Process, isolated_environment, wait_until
from voxfleet_shared.bus import keys

MODELS = {"asr": {"source": "openai/whisper-tiny"}, "voice": {"source": "rhasspy/piper-voices"}}
_WORKERS = {"encoder": "encoder", "decoder": "decoder", "spare": "decoder", "vocoder": "vocoder"}


@dataclass(frozen=True)
class Member:
    host: Host
    process: Process

    @contextlib.contextmanager
    def frozen(self):
        process = psutil.Process(self.process.popen.pid)
        process.suspend()
        try:
            wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
            yield
        finally:
            process.resume()


class MultiHostFleet(Gateway):
    """Its client is on the gateway's host, and its view of Redis is through a Unix socket."""

    def __init__(self, stack, router, authority, folder, variables):
        self._stack, self._router, self._folder = stack, router, folder
        self.redis_host = router.add_host("redis")
        self.redis = SecureRedis(
            authority, self.redis_host.address, 6379, prefix=self.redis_host.prefix
        )
        stack.callback(self.redis.close)
        self.redis.start()
        config = {"models": MODELS, "bus": {"cache_mb": 0}, "log_level": "debug"}
        (folder / "fleet.yaml").write_text(json.dumps(config))
        self._environment = isolated_environment(
            folder, VOXFLEET_REDIS_URL=self.redis.url_for(), HF_HUB_OFFLINE="1", **variables
        )
        self.members = {name: self._start(name, "worker", role) for name, role in _WORKERS.items()}
        for worker in self.members.values():
            worker.process.wait_for_output("serving ")
        gateway = self.members["gateway"] = self._start("gateway", "gateway")
        super().__init__(gateway.process.wait_for_output(r" at (http\S+)")[1])
        stack.enter_context(gateway.host.entered())
        stack.enter_context(self.http)

    def has_all_workers(self):
        for member in self.members.values():
            assert member.process.popen.poll() is None, member.process.output
        fleet = self.http.get("/v1/fleet")
        return fleet.is_success and len(fleet.json()["workers"]) == len(_WORKERS)

    def holders(self, role):
        """The attempt that holds each of the role's tasks."""
        tasks = {key: self.redis.client.hmget(key, "queue", "attempt") for key in self._tasks()}
        return {key: by for key, (queue, by) in tasks.items() if by and f":{role}:" in queue}

    def leftovers(self):
        """A gateway keeps its stream of replies, which must be empty."""
        client = self.redis.client
        empty = {key for key in client.keys(keys.replies("*")) if not client.xlen(key)}
        return set(client.keys()) - empty - {keys.WORKERS}

    def _tasks(self):
        return self.redis.client.keys(keys.task("*"))

    def _start(self, name, *arguments):
        host = self._router.add_host(name)
        command = [*host.prefix, *VOXFLEET, *arguments, "--config", "fleet.yaml"]
        process = Process(command, self._folder / f"{name}.log", self._environment)
        self._stack.callback(process.close)
        return Member(host, process)
