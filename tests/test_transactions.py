"""Transactions through outside clients, and the admin tool."""

import asyncio
import os
import random
import signal
import subprocess
import sys

import aiokafka
import kafka
import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from cluster import ROOT, one_sentence, until
from load import QUIET, read_all, write_all
from members import SETTINGS, Member, poll_until
from transactor import Transactor


def begin(cluster, name, settings=None):
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": name, **QUIET, **(settings or {})})
    producer.init_transactions(30)
    producer.begin_transaction()
    return producer


def write(producer, topic, value, **options):
    producer.produce(topic, value, **options)
    assert producer.flush(30) == 0


def values(cluster, topic, partitions=1, level="read_committed"):
    return [record.value() for record in read_all(cluster.bootstrap, topic, partitions, {"isolation.level": level})]


def await_values(cluster, topic, expected):
    """A commit is answered once it is decided, a moment before its markers are written."""
    until(lambda: values(cluster, topic) == expected, f"{expected} to be visible")


def test_every_client_writes_transactions_and_every_client_sees_only_commits(shared, topic, kcat):
    producer = begin(shared, shared.create(topic))
    write(producer, topic, b"aborted")
    producer.abort_transaction(30)
    producer.begin_transaction()
    write(producer, topic, b"confluent")
    producer.commit_transaction(30)

    python = kafka.KafkaProducer(bootstrap_servers=shared.bootstrap, transactional_id=topic + "-k")
    python.init_transactions()
    for value, end in [(b"aborted", python.abort_transaction), (b"python", python.commit_transaction)]:
        python.begin_transaction()
        python.send(topic, value).get(30)
        end()
    python.close()

    async def with_aiokafka():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=shared.bootstrap, transactional_id=topic + "-a") as aio:
            for value, offset, end in [(b"aborted", 1, aio.abort_transaction), (b"aio", 2, aio.commit_transaction)]:
                await aio.begin_transaction()
                await aio.send_and_wait(topic, value)
                await aio.send_offsets_to_transaction({aiokafka.TopicPartition(topic, 0): offset}, topic)
                await end()
        async with aiokafka.AIOKafkaConsumer(topic, **options) as consumer:
            return [(await asyncio.wait_for(consumer.getone(), 30)).value for _ in expected]

    expected = [b"confluent", b"python", b"aio"]
    options = {
        "bootstrap_servers": shared.bootstrap,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
    }
    assert asyncio.run(with_aiokafka()) == values(shared, topic) == expected
    consumer = kafka.KafkaConsumer(topic, consumer_timeout_ms=30000, **options)
    assert [next(consumer).value for _ in expected] == expected
    consumer.close()
    assert (
        subprocess.run([kcat, "-C", "-e", "-b", shared.bootstrap, "-t", topic], capture_output=True).stdout.split()
        == expected
    )
    flags = ["ottla-console-consumer", "--topic", topic, "--from-beginning", "--max-messages", 3]
    assert shared.tool(*flags, "--isolation-level", "read_committed").stdout.split() == expected
    assert shared.tool(*flags).stdout.split() == [b"aborted", b"confluent", b"aborted"]
    until(
        lambda: [each["committed_offset"] for each in shared.admin("group", "describe", topic)["partitions"]] == [2],
        "the offset",
    )


def test_a_second_producer_fences_the_first(shared, topic):
    old = begin(shared, shared.create(topic))
    write(old, topic, b"zombie")
    new = begin(shared, topic)
    write(new, topic, b"new")
    new.commit_transaction(30)
    with pytest.raises(KafkaException) as raised:
        old.commit_transaction(30)
    assert raised.value.args[0].code() == KafkaError._FENCED
    await_values(shared, topic, [b"new"])


def test_a_timeout_aborts_and_one_above_the_limit_is_refused(shared, topic):
    stuck = begin(shared, shared.create(topic), {"transaction.timeout.ms": 1000})
    write(stuck, topic, b"stuck")
    write_all(shared.bootstrap, topic, [{"value": b"behind"}])
    await_values(shared, topic, [b"behind"])
    with pytest.raises(KafkaException, match="INVALID_TRANSACTION_TIMEOUT"):
        begin(shared, topic + "-slow", {"transaction.timeout.ms": 900_001})


def test_the_tool_finds_and_aborts_the_transaction_that_holds_a_group_back(shared, topic):
    write_all(shared.bootstrap, shared.create(topic), [{"value": b"before"}])
    producer = begin(shared, topic)
    write(producer, topic, b"open")
    write_all(shared.bootstrap, topic, [{"value": b"behind"}])
    member = Member(shared.bootstrap, topic, topic, "kip848")
    poll_until([member], lambda: member.values() == [b"before"], "the first record")
    member.consumer.commit(asynchronous=False)

    assert shared.admin("group", "describe", topic)["partitions"][0]["held_by_transaction"]["id"] == topic
    assert (
        f"for the open transaction of {topic}" in shared.tool("ottla-admin", "group", "describe", topic).stdout.decode()
    )
    assert (topic, "Ongoing") in [(each["id"], each["state"]) for each in shared.admin("transaction", "list")]
    assert shared.admin("transaction", "describe", topic)["partitions"] == [{"topic": topic, "partition": 0}]
    in_part = shared.tool(
        "ottla-admin", "transaction", "abort", "--topic", topic, "--partition", 0, "--start-offset", 1
    )
    assert "does not hang" in one_sentence(in_part)
    assert f" of {topic}-0" not in shared.findings().get("hanging_transaction", "")
    assert "no transactional id" in one_sentence(shared.tool("ottla-admin", "transaction", "abort", "absent"))

    shared.admin("transaction", "abort", topic)
    poll_until([member], lambda: member.values() == [b"before", b"behind"], "the record that waited")
    member.close()


def test_the_tool_aborts_a_transaction_that_no_coordinator_knows(new_cluster, topic):
    cluster = new_cluster(1).start()
    write(begin(cluster, cluster.create(topic)), topic, b"hangs")
    write_all(cluster.bootstrap, topic, [{"value": b"behind"}])
    cluster[1].stop()
    for folder in cluster[1].folder.glob("__transaction_state-*"):
        folder.rename(folder.parent.parent / folder.name)
    assert values(cluster.start(), topic) == []
    abort = ["transaction", "abort", "--topic", topic, "--partition", "0", "--start-offset", "0"]
    assert " ".join(abort) in cluster.findings()["hanging_transaction"]
    cluster.admin(*abort)
    assert values(cluster, topic) == [b"behind"]


def test_an_open_and_an_aborted_transaction_outlive_a_kill_of_every_node_and_compaction(new_cluster, topic):
    cluster = new_cluster(3, {"log.cleaner.backoff.ms": 50}).start()
    cluster.create(
        topic, settings={"cleanup.policy": "compact", "max.compaction.lag.ms": 100, "delete.retention.ms": 0}
    )
    producer = begin(cluster, topic)
    for value, end in [(b"first", producer.commit_transaction), (b"aborted", producer.abort_transaction)]:
        write(producer, topic, value, key=b"k")
        end(30)
        producer.begin_transaction()
    write(producer, topic, b"open", key=b"other")
    for node in cluster.brokers:
        node.kill()
    cluster.start().await_in_sync(topic)
    assert values(cluster, topic) == [b"first"]
    producer.commit_transaction(60)
    until(lambda: all(b"aborted" not in node.stored(topic) for node in cluster.brokers), "compaction")
    await_values(cluster, topic, [b"first", b"open"])


WORKER = """
import sys
from confluent_kafka import Consumer, KafkaException, Producer
from load import QUIET
from members import KINDS

bootstrap, name, kind = sys.argv[1:]
common = {"bootstrap.servers": bootstrap, **QUIET}
reading = {"group.id": "bank", "auto.offset.reset": "earliest", "enable.auto.commit": False, "fetch.wait.max.ms": 20}
producer = Producer({**common, "transactional.id": name, "transaction.timeout.ms": 8000, "linger.ms": 0})
producer.init_transactions()
consumer = Consumer({**common, **reading, **KINDS[kind]})
consumer.subscribe(["transfers"])
# Any error ends the worker, and the test starts it again.
while True:
    # One at a time, since librdkafka may rebalance in the middle of a batch.
    message = consumer.poll(0.1)
    if message is None or message.error():
        continue
    number, source, target, amount = message.value().split()
    producer.begin_transaction()
    producer.produce("ledger", b"%s %s -%s" % (number, source, amount), partition=int(source) % 3)
    producer.produce("ledger", b"%s %s %s" % (number, target, amount), partition=int(target) % 3)
    positions = consumer.position(consumer.assignment())
    producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata(), 10)
    producer.commit_transaction(10)
"""


@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", ["range", "kip848"])
def test_a_bank_keeps_its_total_and_books_each_transfer_once(new_cluster, kind):
    one_coordinator = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    cluster, rng = new_cluster(3, {**SETTINGS, **one_coordinator}).start(), random.Random(kind)
    cluster.create("transfers", 3), cluster.create("ledger", 3)
    # Without a commit to start from, librdkafka can deliver a record twice by itself. See docs/delivery.md.
    cluster.admin("group", "reset-offsets", "bank", "--topic", "transfers", "--to-earliest", "--execute")
    workers, expected = {}, []

    def keep_workers():
        for name in ("a", "b"):
            if name not in workers or workers[name].poll() is not None:
                command = [sys.executable, "-c", WORKER, cluster.bootstrap, name, kind]
                workers[name] = subprocess.Popen(command, env={**os.environ, "PYTHONPATH": ROOT / "tests"})

    def backlog():
        keep_workers()
        partitions = cluster.admin("group", "describe", "bank")["partitions"]
        return len(expected) // 2 - sum(each["committed_offset"] or 0 for each in partitions)

    def order_transfers():
        # So that each fault meets the same backlog, however fast the machine is.
        steps = range(300 - (backlog() if expected else 0))
        orders = [(len(expected) // 2 + step, *rng.sample(range(10), 2), rng.randrange(1, 99)) for step in steps]
        write_all(
            cluster.bootstrap,
            "transfers",
            [{"value": b"%d %d %d %d" % order, "partition": order[0] % 3} for order in orders],
            {"enable.idempotence": True},
        )
        for number, source, target, amount in orders:
            expected.extend([b"%d %d %d" % (number, source, -amount), b"%d %d %d" % (number, target, amount)])

    def await_progress():
        def size():
            keep_workers()
            return sum(len(node.stored("ledger", index)) for node in cluster.brokers for index in range(3))

        goal = size() + 5000
        until(lambda: size() > goal, "transfers to be booked", 90)

    def harm(node, how):
        getattr(node, how)()
        others = next(each for each in cluster.brokers if each is not node)
        until(lambda: cluster.live_brokers(others) == 2, "the node to be fenced")
        if how == "pause":
            node.resume()
        for topic in ("ledger", "__consumer_offsets", "__transaction_state"):
            cluster.start().await_in_sync(topic)

    def pause_a_worker():
        workers["b"].send_signal(signal.SIGSTOP)
        until(lambda: len(cluster.admin("group", "describe", "bank")["members"]) < 2, "the worker to be thrown out")
        workers["b"].send_signal(signal.SIGCONT)

    faults = [lambda: workers["a"].kill(), pause_a_worker]
    for topic in ("ledger", "__consumer_offsets", "__transaction_state"):
        faults += [lambda topic=topic, how=how: harm(cluster.leader(topic), how) for how in ("kill", "pause")]
    try:
        for fault in faults:
            order_transfers()
            await_progress()
            fault()
        until(lambda: backlog() == 0, "every transfer", 150)
        until(lambda: len(values(cluster, "ledger", 3)) >= len(expected), "the last markers")
    finally:
        for worker in workers.values():
            worker.kill()
    booked = values(cluster, "ledger", 3)
    assert sum(int(entry.split()[2]) for entry in booked) == 0
    assert sorted(booked) == sorted(expected)


TWO_TRANSACTIONS = """
import sys
from confluent_kafka import Consumer, Producer, TopicPartition
common = {"bootstrap.servers": sys.argv[1], "log_level": 0}
producer, consumer = Producer({**common, "transactional.id": sys.argv[2]}), Consumer({**common, "group.id": "g"})
producer.init_transactions()
for offset in (1, 2):
    producer.list_topics()
    producer.begin_transaction()
    producer.send_offsets_to_transaction([TopicPartition("t", 0, offset)], consumer.consumer_group_metadata())
    producer.commit_transaction()
    print(flush=True)
    sys.stdin.readline()
"""


def test_librdkafka_goes_on_after_hearing_that_its_groups_coordinator_is_dead(new_cluster):
    cluster = new_cluster(3, {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 3}).start()
    cluster.admin("group", "reset-offsets", "g", "--topic", cluster.create("t"), "--to-earliest", "--execute")
    victim = cluster.leader("__consumer_offsets")
    name = next(name for name in "abc" if Transactor(cluster, name, "t", False).node is not victim)
    command = [sys.executable, "-c", TWO_TRANSACTIONS, cluster.bootstrap, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            victim.kill()
            for survivor in set(cluster.brokers) - {victim}:
                until(lambda survivor=survivor: cluster.live_brokers(survivor) == 2, "the node to be fenced")
            worker.communicate(b"\n\n", 30)
        finally:
            worker.kill()
    assert cluster.admin("group", "describe", "g")["partitions"][0]["committed_offset"] == 2
