"""One run: start the clients, make faults, let all settle, and read what is there."""

import random
import time
from contextlib import ExitStack

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

import members
from chaos import INPUT, OUTPUT, PARTITIONS, SUBSCRIPTIONS, places
from chaos.faults import Faults, deal
from chaos.history import History, Recorder, as_record
from chaos.workers import Workers
from cluster import until
from load import QUIET, read_all

# Small, so that segments roll, coordinators' logs are compacted and snapshots are taken in the midst of faults.
SETTINGS = members.SETTINGS | {
    "offsets.topic.num.partitions": PARTITIONS,
    "transaction.state.log.num.partitions": PARTITIONS,
    "log.segment.bytes": 100_000,
    "offsets.topic.segment.bytes": 20_000,
    "transaction.state.log.segment.bytes": 20_000,
    "log.cleaner.backoff.ms": 2000,
    "metadata.log.max.record.bytes.between.snapshots": 5000,
    "replica.lag.time.max.ms": 4000,
}
TOPICS = (INPUT, OUTPUT, "__consumer_offsets", "__transaction_state")
# On both sides of the times after which leaders are replaced, brokers fenced and followers dropped.
FAULT_SECONDS = (0.2, 1.5, 3.5, 5, 8)
PATIENCE_SECONDS = 120


class Run:
    def __init__(self, cluster, network, folder, seed):
        folder.mkdir()
        self.cluster, self.rng, self.began = cluster, random.Random(seed), time.monotonic()
        self.history, self.record = History(folder), Recorder(folder, "test")
        self.workers = Workers(folder, cluster.bootstrap, self.rng.choice(("range", "kip848")))
        self.faults = Faults(cluster, network, self.workers, self.rng, self.note)

    def note(self, what):
        print(f"{time.strftime('%T', time.gmtime())} {time.monotonic() - self.began:6.1f} s  {what}", flush=True)

    def go(self, minutes):
        """Gives the history. However short the time, each kind of fault happens once."""
        for topic in (INPUT, OUTPUT):
            self.cluster.create(topic, PARTITIONS)
        with self.workers:
            self.await_progress()
            deadline = time.monotonic() + minutes * 60
            for kinds in deal(self.rng):
                self.suffer(kinds)
            while time.monotonic() < deadline:
                for kinds in deal(self.rng):
                    if time.monotonic() < deadline:
                        self.suffer(kinds)
            self.settle()
        for isolation in ("read_committed", "read_uncommitted"):
            for topic in (INPUT, OUTPUT):
                self.record("final", isolation=isolation, records=self.read(topic, isolation))
        self.history.refresh()
        return self.history.events

    def suffer(self, kinds):
        if "wipe" in kinds:
            # The promise covers one lost disk at a time.
            self.await_whole()
        with ExitStack() as faults:
            for kind in kinds:
                faults.enter_context(getattr(self.faults, kind)())
                self.record("fault", what=kind)
                self.let_pass(self.rng.choice(FAULT_SECONDS))
        self.note("healed")
        # Otherwise the next fault strikes in the middle of the recovery.
        if self.rng.random() < 0.6:
            self.await_progress()
        else:
            self.let_pass(self.rng.uniform(0, 1.5))

    def tend(self):
        self.workers.tend()
        for node in self.cluster.brokers:
            assert not node.process or node.process.poll() is None, f"node {node.id} ended by itself"

    def let_pass(self, seconds):
        end = time.monotonic() + seconds
        until(lambda: self.tend() or time.monotonic() > end, "time to pass", seconds + PATIENCE_SECONDS)

    def await_events(self, missing, what, met_by):
        """Follows the history until each of the missing things was met by some new event."""

        def is_done():
            self.tend()
            for event in self.history.refresh():
                missing.difference_update(met_by(event))
            return not missing

        try:
            until(is_done, what, PATIENCE_SECONDS)
        except AssertionError as error:
            error.add_note(f"missing: {missing}")
            raise

    def await_progress(self):
        """Until each partition has taken a write, and each group a commit, that began after this call."""
        since, groups = time.monotonic(), {}

        def met_by(event):
            if event["kind"] in ("begin", "commit") and event["time"] > since:
                groups[event["id"]] = event["group"]
            elif event["kind"] == "committed" and event["id"] in groups:
                yield groups[event["id"]]
            elif event.get("began", 0) > since or event.get("id") in groups:
                yield tuple(event.get("record", ())[:2])

        self.await_events({*places(INPUT, OUTPUT), *SUBSCRIPTIONS}, "the clients to go on", met_by)
        self.note(f"all clients go on, after {time.monotonic() - since:.1f} s")

    def await_whole(self):
        for node in self.cluster.brokers:
            until(node.is_ready, f"node {node.id} to be ready", PATIENCE_SECONDS)
        # Through each node, since only the wiped one is sure to know that it left the ISRs.
        for node in self.cluster.brokers:
            for topic in TOPICS:
                self.cluster.await_in_sync(topic, node, PATIENCE_SECONDS)
        self.cluster.await_three_voters(PATIENCE_SECONDS)

    def settle(self):
        self.record("calm")
        self.await_progress()
        self.await_whole()
        self.workers.stop_producers()
        self.await_groups(INPUT)
        self.await_stable()
        self.await_groups(OUTPUT)
        self.note("settled")

    def await_groups(self, topic):
        """Until each group that reads the topic has committed its last record."""
        ends = {partition: offset + 1 for _, partition, offset, _ in self.read(topic, "read_committed")}
        groups = [group for group, topics in SUBSCRIPTIONS.items() if topic in topics]

        def met_by(event):
            return [(event["group"], *each) for each in event["positions"]] if event["kind"] == "offsets" else []

        missing = {(group, topic, *end) for group in groups for end in ends.items()}
        self.await_events(missing, f"the groups to reach the end of the {topic}", met_by)

    def await_stable(self):
        admin = AdminClient({"bootstrap.servers": self.cluster.bootstrap, **QUIET})

        def ends(isolation):
            asked = {TopicPartition(*place): OffsetSpec.latest() for place in places(*TOPICS)}
            answers = admin.list_offsets(asked, isolation_level=isolation, request_timeout=10)
            return {(each.topic, each.partition): answer.result().offset for each, answer in answers.items()}

        def is_stable():
            self.tend()
            try:
                written, stable = ends(IsolationLevel.READ_UNCOMMITTED), ends(IsolationLevel.READ_COMMITTED)
            except KafkaException:
                return False
            return all(stable[place] >= end for place, end in written.items())

        until(is_stable, "the last stable offsets to catch up", PATIENCE_SECONDS)

    def read(self, topic, isolation):
        return list(map(as_record, read_all(self.cluster.bootstrap, topic, PARTITIONS, {"isolation.level": isolation})))
