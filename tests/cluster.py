"""Real nodes on loopback, started through the command line."""

import json
import os
import pty
import random
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / os.environ.get("PROFILE", "debug")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OTTLA_")}
# So that no test reads the settings of whoever runs it.
ENVIRONMENT["XDG_CONFIG_HOME"] = os.devnull
# Or each node would set 256 MiB aside.
ENVIRONMENT["OTTLA_DISK_RESERVED_BYTES"] = str(4 << 20)
# Below the range that the kernel gives to outgoing connections, so a stopped node's port stays free.
# Test processes that run side by side take turns in it.
WORKER, WORKERS = (
    int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]),
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)),
)
unused_ports = list(range(20000 + WORKER, 32000, WORKERS))
random.shuffle(unused_ports)


def free_port():
    while True:
        port = unused_ports.pop()
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def until(condition, what, seconds=30):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return result


def run(program, *arguments, stdin=b"", timeout=60, variables=None):
    command = [BIN / program, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, timeout=timeout, env=ENVIRONMENT | (variables or {})
    )


def run_on_terminal(program, *arguments, answer):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        keys.write(answer.encode() + b"\n")
        command = [BIN / program, *map(str, arguments)]
        return subprocess.run(command, stdin=stdin, capture_output=True, timeout=60, env=ENVIRONMENT)


def http_get(address, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{path}", timeout=10) as response:
        return response.read().decode()


def one_sentence(result):
    """The error of a command that must have failed plainly."""
    errors = [line for line in result.stderr.decode().splitlines() if not line[:4].isdigit()]
    assert result.returncode == 1 and len(errors) == 1 and errors[0].startswith("error: "), result
    return errors[0]


class Node:
    def __init__(self, number, folder):
        self.id = number
        self.folder = folder / f"node{number}"
        self.log = folder / f"node{number}.log"
        self.address, self.rpc, self.http = (f"127.0.0.1:{free_port()}" for _ in range(3))
        # A command that becomes the node, in the same process.
        self.launcher = []
        self.program = "ottla"
        self.arguments = []
        self.process = None

    def flags(self):
        ports = ["--listen", self.address, "--rpc-listen", self.rpc, "--http-listen", self.http]
        return ["--node-id", str(self.id), "--data-dir", str(self.folder), *ports]

    def start(self):
        with self.log.open("ab") as log:
            command = [*self.launcher, BIN / self.program, *self.arguments]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=ENVIRONMENT)

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return http_get(self.http, "/readyz") == "ready\n"
        except OSError:
            return False

    def metric(self, name):
        """With its labels, as it is written on the page. None if it is not there."""
        lines = http_get(self.http, "/metrics").splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(name + " ")), None)

    def await_exit(self):
        """For a node that must end by itself. Gives the last line of its log."""
        assert self.process.wait(30) == 1
        self.process = None
        return self.log.read_text().splitlines()[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    def stop(self):
        self.process.terminate()
        assert self.process.wait(20) == 0
        self.process = None

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        # Its other threads run on until one of them has taken the signal.
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def wipe(self):
        shutil.rmtree(self.folder)

    def stored(self, topic, partition=0):
        """A partition's batches as they lie on this node's disk."""
        return b"".join(self.find(f"{topic}-{partition}/*.log", Path.read_bytes))

    def size(self, topic):
        return sum(self.find(f"{topic}-0/*.log", os.path.getsize))

    def find(self, pattern, take=lambda path: path):
        """In the order of their names. A look that the node overtakes, by removing something, begins again."""
        try:
            return [take(path) for path in sorted(self.folder.glob(pattern))]
        except FileNotFoundError:
            return self.find(pattern, take)


class Cluster:
    running = []

    def __init__(self, folder, size, settings=None, controllers=0, make_node=Node):
        """With `controllers`, that many more nodes are controllers only, and the others brokers only."""
        folder.mkdir(exist_ok=True)
        self.nodes = {number: make_node(number, folder) for number in range(1, size + controllers + 1)}
        self.brokers = list(self.nodes.values())[:size]
        voters = list(self.nodes.values())[size:] or self.brokers[:3]
        self.folder, self.make_node = folder, make_node
        self.settings = [f"--set={name}={value}" for name, value in (settings or {}).items()]
        shared = ["--voters", ",".join(f"{node.id}@{node.rpc}" for node in voters), *self.settings]
        for node in self.nodes.values():
            node.arguments = node.flags() + shared
            if controllers:
                node.program = "ottla-controller" if node in voters else "ottla-broker"

    @property
    def bootstrap(self):
        return ",".join(node.address for node in self.brokers)

    def add(self, number, through, *flags):
        """A node that joins when it is started."""
        node = self.nodes[number] = self.make_node(number, self.folder)
        node.arguments = [*node.flags(), "--join", through.rpc, *self.settings, *flags]
        self.brokers.append(node)
        return node

    def forget(self, node):
        self.brokers.remove(self.nodes.pop(node.id))

    def __enter__(self):
        Cluster.running.append(self)
        return self

    def __exit__(self, *_):
        Cluster.running.remove(self)
        started = [node for node in self.nodes.values() if node.process]
        ended = [node.id for node in started if node.process.poll() is not None]
        for node in started:
            node.kill()
        assert not ended, f"nodes {ended} ended by themselves:\n{self.logs()}"

    def __getitem__(self, number):
        return self.nodes[number]

    def start(self):
        """Starts the nodes that are not running, and waits until all are ready and know of each other."""
        for node in self.nodes.values():
            if not node.process:
                node.start()
        for node in self.nodes.values():
            until(node.is_ready, f"node {node.id} to be ready")
        for node in self.brokers:
            until(lambda node=node: self.live_brokers(node) == len(self.brokers), "all brokers to be up")
        return self

    def live_brokers(self, asked):
        brokers = self.admin("cluster", "describe", through=asked)["brokers"]
        return sum(broker["state"] == "up" for broker in brokers)

    def logs(self):
        lines = [(line, n.id) for n in self.nodes.values() if n.log.exists() for line in n.log.read_text().splitlines()]
        return "\n".join(f"{number}| {line}" for line, number in sorted(lines) if not line.startswith((" ", "Try")))

    def tool(self, program, *arguments, through=None, **options):
        return run(program, *arguments, "--bootstrap-server", through.address if through else self.bootstrap, **options)

    def admin(self, *arguments, through=None):
        result = self.tool("ottla-admin", *arguments, "--json", through=through)
        assert result.returncode == 0, result.stderr.decode()
        return json.loads(result.stdout)

    def refusal(self, *arguments):
        return one_sentence(self.tool("ottla-admin", *arguments))

    def findings(self, *flags, window="300ms", through=None):
        """What `doctor` says, by kind."""
        result = self.tool("ottla-admin", "doctor", f"--window={window}", "--json", *flags, through=through)
        assert result.stdout, result.stderr
        found = {each["kind"]: f"{each['problem']} {each['remedy']}" for each in json.loads(result.stdout)["findings"]}
        assert result.returncode == (1 if found else 0)
        return found

    def voters(self):
        quorum = self.admin("cluster", "describe")["quorum"] or {"voters": []}
        return sorted(voter["id"] for voter in quorum["voters"] if voter["state"] != "learner")

    def create(self, topic, partitions=1, settings=None, replicas=None):
        flags = [f"--config={name}={value}" for name, value in (settings or {}).items()]
        flags += [f"--replicas={replicas}"] if replicas else []
        self.admin("topic", "create", topic, "--partitions", partitions, *flags)
        # Makes sure that each broker has heard of it, since the wire tests do not retry.
        for node in self.brokers:
            if node.process:
                self.partitions(topic, through=node)
        return topic

    def partitions(self, topic, through=None):
        return self.admin("topic", "describe", topic, through=through)["partitions"]

    def leader(self, topic, partition=0):
        return self[until(lambda: self.partitions(topic)[partition]["leader"], "a leader")]

    def followers(self, topic, partition=0):
        described = self.partitions(topic)[partition]
        return [self[number] for number in described["replicas"] if number != described["leader"]]

    def controller(self):
        return self[until(lambda: self.admin("cluster", "describe")["quorum"], "a controller")["leader"]]

    def await_in_sync(self, topic, through=None, seconds=30):
        def is_full():
            return all(len(each["in_sync"]) == len(each["replicas"]) for each in self.partitions(topic, through))

        until(is_full, f"every replica of {topic} to be in sync", seconds)

    def await_three_voters(self, seconds=30):
        def are_sound():
            voters = (self.admin("cluster", "describe")["quorum"] or {}).get("voters", [])
            return sorted(voter["state"] for voter in voters if voter["lag"] == 0) == ["follower", "follower", "leader"]

        until(are_sound, "three voters that are caught up", seconds)

    def await_identical_replicas(self, topic):
        def agree(each):
            return len({self[number].stored(topic, each["partition"]) for number in each["replicas"]}) == 1

        until(lambda: all(map(agree, self.partitions(topic))), f"the replicas of {topic} to hold the same bytes")
