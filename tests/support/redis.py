"""A real Redis on a Unix socket: whichever server `voxfleet serve` would run."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import redis

from tests.support.processes import wait_until
from voxfleet.supervisor.redis import private_url, server_command


class RedisServer:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="redis-")
        self.folder = Path(self._folder.name)
        self._process = None
        self.url = private_url(self.folder)
        self.client = redis.Redis.from_url(self.url, decode_responses=True)

    def start(self, command=None):
        self._process = subprocess.Popen(command or server_command(self.folder))
        wait_until(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def close(self):
        if self._process:
            self.kill()
        self._folder.cleanup()

    def _answers(self):
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()
