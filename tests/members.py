"""Members of a group on confluent-kafka, polled by the test itself."""

from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer

from cluster import until
from load import QUIET

SETTINGS = {
    "group.min.session.timeout.ms": 500,
    "group.consumer.heartbeat.interval.ms": 200,
    "group.consumer.session.timeout.ms": 4000,
    "offsets.topic.num.partitions": 5,
}
CLASSIC = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 200}
KINDS = {
    "range": {**CLASSIC, "partition.assignment.strategy": "range"},
    "roundrobin": {**CLASSIC, "partition.assignment.strategy": "roundrobin"},
    "cooperative": {**CLASSIC, "partition.assignment.strategy": "cooperative-sticky"},
    "kip848": {"group.protocol": "consumer"},
    "kip848-range": {"group.protocol": "consumer", "group.remote.assignor": "range"},
}


class Member:
    def __init__(self, bootstrap, group, topic, kind, settings=None):
        common = {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 20,
        }
        self.consumer = Consumer({**QUIET, **common, **KINDS[kind], **(settings or {})})
        self.owned, self.revoked, self.records, self.errors = set(), [], [], []
        self.consumer.subscribe([topic], on_assign=self.gain, on_revoke=self.lose, on_lost=self.lose)

    def gain(self, _, partitions):
        self.owned |= {(each.topic, each.partition) for each in partitions}

    def lose(self, _, partitions):
        self.revoked += [(each.topic, each.partition) for each in partitions]
        self.owned -= set(self.revoked[len(self.revoked) - len(partitions) :])

    def poll(self):
        for message in self.consumer.consume(1000, 0.01):
            self.errors.append(message.error()) if message.error() else self.records.append(message)

    def values(self):
        return [record.value() for record in self.records]

    def close(self):
        self.consumer.close()


def poll_until(members, condition, what):
    """Also checks all along that no partition has two owners."""

    def step():
        for member in members:
            member.poll()
            assert sum(len(each.owned) for each in members) == len(set().union(*(each.owned for each in members)))
        return condition()

    return until(step, what, 45)


def close_all(members):
    """At once, since a member that closes may wait for a rebalance, and that for the others to be polled."""
    with ThreadPoolExecutor(len(members)) as threads:
        list(threads.map(Member.close, members))


def settle(members, sizes):
    poll_until(members, lambda: sorted(len(member.owned) for member in members) == sizes, f"shares of {sizes}")
