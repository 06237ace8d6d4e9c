"""Measurements, not tests: cargo build --release && PROFILE=release tests/run tests/bench_transactions.py -s"""

import statistics
import time

import pytest
from confluent_kafka import Producer

from load import QUIET
from transactor import Transactor
from wire import batch


@pytest.fixture
def cluster(new_cluster, topic):
    cluster = new_cluster(3, {"log.retention.check.interval.ms": 200}).start()
    cluster.create(topic, 3, {"segment.bytes": 16 << 20, "retention.bytes": 16 << 20})
    return cluster


@pytest.mark.parametrize("v2", [False, True])
def test_back_to_back_commits(cluster, topic, v2):
    producer, records = Transactor(cluster, topic, topic, v2), batch([b"v"])

    def timed(work):
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    def fill():
        assert v2 or producer.add(range(3)) == 0
        for index in range(3):
            producer.send([b"v"], index)
        assert [producer.sent(index) for index in range(3)] == [0] * 3

    def commit():
        assert producer.end(True) == 0

    def commit_until_visible():
        commit()
        for index, leader in enumerate(producer.leaders):
            assert leader.fetch(topic, {index: ends[index]}, wait_ms=5000).partitions[index].records

    plain = statistics.median(timed(lambda: producer.leaders[0].produce(topic, records)) for _ in range(2000))
    # Any CONCURRENT_TRANSACTIONS would fail an assertion here.
    rounds, visible = [(timed(fill), timed(commit)) for _ in range(2000)], []
    for _ in range(500):
        fill()
        ends = [
            leader.fetch(topic, {index: 0}, limit=1).partitions[index].end - 1
            for index, leader in enumerate(producer.leaders)
        ]
        visible.append(timed(commit_until_visible))
    answered, seen = statistics.median(each for _, each in rounds), statistics.median(visible)
    print(f"\nacks=all {plain * 1e6:.0f} us; commit {answered / plain:.1f} of those, visible after {seen / plain:.1f}")


def test_throughput_with_transactions_of_100_ms(cluster, topic):
    def records_per_second(settings):
        common = {
            "bootstrap.servers": cluster.bootstrap,
            "enable.idempotence": True,
            "queue.buffering.max.messages": 5000,
        }
        producer, value, count = Producer({**common, **QUIET, **settings}), bytes(1000), 0
        if settings:
            producer.init_transactions(30)
        began = time.perf_counter()
        while (now := time.perf_counter()) < began + 3:
            if settings:
                producer.begin_transaction()
            while time.perf_counter() < now + 0.1:
                try:
                    producer.produce(topic, value, partition=count % 3)
                    count += 1
                except BufferError:
                    producer.poll(0.001)
            if settings:
                producer.commit_transaction(30)
        assert producer.flush(30) == 0
        return count / (time.perf_counter() - began)

    pairs = [(records_per_second({}), records_per_second({"transactional.id": topic})) for _ in range(5)]
    plain, transactional = map(statistics.median, zip(*pairs, strict=True))
    print(f"\n{transactional:.0f} records/s in transactions, {transactional / plain:.0%} of idempotent writes")
