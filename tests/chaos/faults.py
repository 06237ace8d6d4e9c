"""The faults, and their order. Both follow from the seed alone; how they meet the clients' work does not."""

import socket
from contextlib import ExitStack, contextmanager

from cluster import until

KINDS = ("kill", "stop", "pause", "wipe", "kill_all", "cut", "cut_one_way", "kill_client")


def deal(rng):
    """Every kind once, in rounds of one or two that overlap."""
    deck, rounds = rng.sample(KINDS, len(KINDS)), []
    while deck:
        size = rng.choice((1, 2))
        # After a kill of all, no node would be left for the other fault.
        rounds.append(sorted(deck[:size], key=lambda kind: kind == "kill_all"))
        del deck[:size]
    return rounds


def is_listening(node):
    assert node.process.poll() is None, f"node {node.id} ended by itself"
    host, port = node.http.split(":")
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((host, int(port))) == 0


class Faults:
    """Each fault lasts for its block. After a failure nodes are left as they are, since the test ends them."""

    def __init__(self, cluster, network, workers, rng, note):
        self.cluster, self.network, self.workers, self.rng, self.note = cluster, network, workers, rng, note
        self.paused = None

    def victim(self, kind):
        node = self.rng.choice([node for node in self.cluster.brokers if node.process and node is not self.paused])
        # Also shows that it handles signals by now.
        until(lambda: is_listening(node), f"node {node.id} to listen")
        self.note(f"{kind} node {node.id}")
        return node

    @contextmanager
    def kill(self):
        (node := self.victim("kill")).kill()
        yield
        node.start()

    @contextmanager
    def stop(self):
        (node := self.victim("stop")).stop()
        yield
        node.start()

    @contextmanager
    def pause(self):
        self.paused = self.victim("pause")
        self.paused.pause()
        yield
        self.paused.resume()
        self.paused = None

    @contextmanager
    def wipe(self):
        (node := self.victim("wipe")).kill()
        node.wipe()
        yield
        node.start()

    @contextmanager
    def kill_all(self):
        self.note("kill all nodes")
        running = [node for node in self.cluster.brokers if node.process]
        for node in running:
            assert node.process.poll() is None, f"node {node.id} ended by itself"
            node.pause()
        for node in running:
            node.kill()
        yield
        for node in running:
            node.start()

    def links(self):
        """From one node to one of the others, or to both. Clients still reach every node."""
        first, *others = self.rng.sample(list(self.cluster.nodes), 3)
        return [(first, other) for other in others[: self.rng.choice((1, 2, 2))]]

    @contextmanager
    def dropping(self, links, only_calls=False):
        self.note(f"drop {'calls' if only_calls else 'packets'} " + ", ".join(f"{a}>{b}" for a, b in links))
        with ExitStack() as cuts:
            for source, target in links:
                cuts.enter_context(self.network.dropping(source, target, only_calls))
            yield

    def cut(self):
        return self.dropping([way for link in self.links() for way in (link, link[::-1])])

    def cut_one_way(self):
        direction = self.rng.choice((1, -1))
        return self.dropping([link[::direction] for link in self.links()], only_calls=self.rng.random() < 0.5)

    @contextmanager
    def kill_client(self):
        job = self.rng.choice(self.workers.members())
        self.note(f"kill {job}")
        self.workers.processes[job].kill()
        yield
