"""A network namespace for each node, bridged in one more for the clients. None has a way to the machine's own."""

import ctypes
import os
import shutil
import subprocess
import uuid
from contextlib import ExitStack, contextmanager

from cluster import Node

CLONE_NEWNET = 0x40000000
RPC_PORT = 9093


def lacking():
    """Why no network can be made here, if so."""
    if os.geteuid() != 0:
        return "network namespaces need root"
    return next((f"{tool} is not installed" for tool in ("ip", "nft") if not shutil.which(tool)), None)


def ip(arguments):
    result = subprocess.run(["ip", *arguments.split()], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, f"ip {arguments}: {result.stderr}"


def host(number):
    return f"10.77.0.{number}"


def move_thread(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


class Network:
    """Within the block, this thread and all that it starts are on the clients' side of the bridge."""

    def __init__(self, size):
        prefix = f"ottla-{uuid.uuid4().hex[:12]}"
        self.hub, self.names = f"{prefix}-hub", {number: f"{prefix}-{number}" for number in range(1, size + 1)}

    def __enter__(self):
        with ExitStack() as undo:
            for name in (self.hub, *self.names.values()):
                ip(f"netns add {name}")
                undo.callback(ip, f"netns delete {name}")
                ip(f"-n {name} link set lo up")
            ip(f"-n {self.hub} link add name switch up type bridge")
            ip(f"-n {self.hub} address add {host(254)}/24 dev switch")
            for number, name in self.names.items():
                ip(f"-n {self.hub} link add name port{number} type veth peer name eth0 netns {name}")
                ip(f"-n {self.hub} link set port{number} master switch up")
                ip(f"-n {name} address add {host(number)}/24 dev eth0")
                ip(f"-n {name} link set eth0 up")
            undo.callback(move_thread, undo.enter_context(open("/proc/thread-self/ns/net")))
            with open(f"/var/run/netns/{self.hub}") as hub:
                move_thread(hub)
            self.undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self.undo.close()

    def make_node(self, number, folder):
        node = Node(number, folder)
        node.address, node.rpc, node.http = (f"{host(number)}:{port}" for port in (9092, RPC_PORT, 8081))
        node.launcher = ["ip", "netns", "exec", self.names[number]]
        return node

    @contextmanager
    def dropping(self, source, target, only_calls=False):
        """Drops packets as they arrive, so that the sender gets no error.

        With `only_calls`, the connections that the target opens to the source still work, in both directions.
        """
        nft, table = f"netns exec {self.names[target]} nft", f"ip cut{uuid.uuid4().hex}"
        match = f"ip saddr {host(source)}" + (f" tcp dport {RPC_PORT}" if only_calls else "")
        ip(f"{nft} table {table} {{ chain arriving {{ type filter hook input priority 0; {match} drop; }}; }}")
        try:
            yield
        finally:
            ip(f"{nft} delete table {table}")
