"""A fleet with one process per role, which starts far sooner than one per model."""

import contextlib
import json
import time

from tests.support.processes import VOXFLEET, Gateway, Process, isolated_environment, wait_until
from tests.support.redis import RedisServer


class CompactFleet(Gateway):
    def __init__(self, stack, folder, config, roles):
        self.folder, self._stack = folder, stack
        self.redis = stack.enter_context(contextlib.closing(RedisServer()))
        self.redis.start()
        (folder / "fleet.yaml").write_text(json.dumps(config | {"redis_url": self.redis.url}))
        self.processes = {}
        for number, role in enumerate(roles):
            self.start(f"{role}-{number}", "worker", role)
        self.start_gateway()

    def start_gateway(self, **variables):
        gateway = self.start("gateway", "gateway", **variables)
        super().__init__(gateway.wait_for_output(r" at (http\S+)")[1])
        self._stack.enter_context(self.http)
        wait_until(self._is_whole, 240)

    def start(self, name, *arguments, **variables):
        command = [*VOXFLEET, *arguments, "--config", "fleet.yaml"]
        environment = isolated_environment(self.folder, **variables)
        self.processes[name] = Process(command, self.folder / f"{name}.log", environment)
        self._stack.callback(self.processes[name].close)
        return self.processes[name]

    def _is_whole(self):
        for process in self.processes.values():
            assert process.popen.poll() is None, process.output
        time.sleep(0.2)  # Asking takes time from the loading.
        workers = self.http.get("/v1/fleet").json()["workers"]
        ready = [worker for worker in workers if worker["state"] == "ready"]
        return len(ready) == len(self.processes) - 1 and self.is_ready()


@contextlib.contextmanager
def compact_fleet(folder, config, roles=("encoder", "decoder")):
    """Each model has one thread, since thread pools that contend run several times slower."""
    models = {name: {"threads": 1} | model for name, model in config["models"].items()}
    with contextlib.ExitStack() as stack:
        yield CompactFleet(stack, folder, config | {"models": models}, roles)
