"""Hosts in network namespaces, around a router in another. None is linked to the real network."""

import contextlib
import ctypes
import secrets
import shutil
import subprocess
from pathlib import Path

from tests.support.needs import missing

_CLONE_NEWNET = 0x40000000


class Namespace:
    def __init__(self, stack, label):
        self.name = f"voxfleet-{secrets.token_hex(4)}-{label}"
        self.prefix = ("ip", "netns", "exec", self.name)
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", self.name]).returncode:
            missing("making a network namespace needs root and iproute2")
        stack.callback(subprocess.run, ["ip", "netns", "delete", self.name], check=True)
        self.ip("link set lo up")

    def ip(self, command):
        subprocess.run(["ip", "-netns", self.name, *command.split()], check=True)

    @contextlib.contextmanager
    def entered(self):
        """This thread, and those that it starts, open their sockets here during the block."""
        with (
            Path("/proc/thread-self/ns/net").open() as home,
            Path("/run/netns", self.name).open() as here,
        ):
            _enter(here)
            try:
                yield
            finally:
                _enter(home)


class Router(Namespace):
    def __init__(self, stack):
        super().__init__(stack, "router")
        self._stack, self._hosts = stack, 0
        forward = "echo 1 > /proc/sys/net/ipv4/ip_forward"
        subprocess.run([*self.prefix, "sh", "-c", forward], check=True)

    def add_host(self, label):
        self._hosts += 1
        return Host(self._stack, label, self, self._hosts)


class Host(Namespace):
    def __init__(self, stack, label, router, number):
        super().__init__(stack, label)
        self._router, self._port = router, f"port{number}"
        self.address, way_out = f"10.0.{number}.2", f"10.0.{number}.1"
        router.ip(f"link add name {self._port} type veth peer name eth0 netns {self.name}")
        router.ip(f"address add {way_out}/24 dev {self._port}")
        router.ip(f"link set {self._port} up")
        self.ip(f"address add {self.address}/24 dev eth0")
        self.ip("link set eth0 up")
        self.ip(f"route add 10.0.0.0/16 via {way_out}")

    def connections(self):
        """Those that the kernel holds, even for a process that has closed them."""
        command = [*self.prefix, "ss", "--tcp", "--numeric", "--no-header", "exclude", "syn-sent"]
        return subprocess.check_output(command, text=True).splitlines()

    def unplugged(self):
        return self._while(f"link set {self._port} down", f"link set {self._port} up")

    def inbound_dropped(self):
        """What it sends arrives, but all that is sent to it vanishes."""
        return self._dropping("to")

    @contextlib.contextmanager
    def blackholed(self):
        """Its packets vanish both ways, and no error says so."""
        with self._dropping("from"), self._dropping("to"):
            yield

    def _dropping(self, direction):
        rule = f"{direction} {self.address} blackhole"
        return self._while(f"rule add {rule}", f"rule delete {rule}")

    @contextlib.contextmanager
    def _while(self, cut, heal):
        self._router.ip(cut)
        try:
            yield
        finally:
            self._router.ip(heal)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
