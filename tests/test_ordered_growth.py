"""`topic grow`, under outside producers and consumers."""

import subprocess
import sys
import zlib
from contextlib import ExitStack

import kafka
import pytest
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions
from kafka.partitioner import murmur2

from cluster import until
from keyed import Reader, Writer, disorder
from load import QUIET, read_all, write_all
from members import SETTINGS, Member, close_all, poll_until, settle
from wire import Connection, batch

QUICK = {"growth.quiet.ms": 300}
KINDS = ["range", "cooperative", "kip848"]
# Of two partitions, librdkafka's hash puts it in the second, and Java's in the first.
DOUBTFUL_KEY = next(key for key in map(str.encode, map(str, range(100))) if zlib.crc32(key) % 2 > murmur2(key) % 2)


def growths(cluster, topic):
    return cluster.admin("topic", "describe", topic)["growths"]


def grow(cluster, topic, count):
    cluster.admin("topic", "grow", topic, "--partitions", count)


def await_seal(cluster, topic):
    def sealed():
        found = growths(cluster, topic)
        return found and None not in found[-1]["boundaries"] and found[-1]

    return until(sealed, "the boundaries to be sealed", 60)


def obstacles(cluster, group):
    return cluster.admin("group", "describe", group)["obstacles"]


def owned(member):
    return sorted(partition for _, partition in member.owned)


def run_through(cluster, add_partitions, midway):
    """Grows 3, 6, 12 under groups that leave the older partitions unread meanwhile. Gives their keys out of order."""
    topic, slow = cluster.create("t", 3, {"growth.quiet.ms": 3000}), set()
    processed = {kind: [] for kind in KINDS}
    for kind in KINDS:
        starter = Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": kind} | QUIET)
        starter.commit(offsets=[TopicPartition(topic, index, 0) for index in range(3)], asynchronous=False)
        starter.close()
    with ExitStack() as reading:
        for kind in KINDS * 2:
            reading.enter_context(Reader(cluster.bootstrap, topic, kind, processed[kind], slow))
        with ExitStack() as writing:
            writers = [
                writing.enter_context(Writer(cluster.bootstrap, topic, it)) for it in ["idempotent", "kafka-python"]
            ]
            until(lambda: all(len(each) > 200 for each in processed.values()), "the groups to read")
            slow |= {0, 1, 2}
            marks = [writer.sent + 100 for writer in writers]
            until(lambda: all(it.sent > mark for it, mark in zip(writers, marks, strict=True)), "a backlog")
            for count in [6, 12]:
                add_partitions(topic, count)
                midway(count, writers, processed)
            slow.clear()
        sent = sum(writer.sent for writer in writers)
        try:
            until(lambda: all(len(set(each)) == sent for each in processed.values()), "every record", 45)
        except AssertionError as error:
            return {"missed": f"{error}: {[cluster.admin('group', 'describe', kind) for kind in KINDS]}"}
    return {kind: disorder(each) for kind, each in processed.items()}


def test_growing_twice_with_the_coordinator_killed_keeps_every_key_in_order(new_cluster):
    cluster = new_cluster(
        3, SETTINGS | {"offsets.topic.num.partitions": 1, "group.consumer.session.timeout.ms": 20_000}
    ).start()

    def midway(count, writers, _):
        until(lambda: all(max(it.partitions) >= count // 2 for it in writers), "the producers to use new partitions")
        cluster.leader("__consumer_offsets").kill()
        cluster.start().await_in_sync("__consumer_offsets")
        assert await_seal(cluster, "t")["late_records"] == 0
        waiting = {kind: list(range(3, count)) for kind in KINDS}
        until(
            lambda: (
                {it["name"]: it["partitions"] for it in cluster.admin("topic", "describe", "t")["waiting_groups"]}
                == waiting
            ),
            "all to wait",
        )

    assert run_through(cluster, lambda topic, count: grow(cluster, topic, count), midway) == {
        kind: set() for kind in KINDS
    }


def test_plain_create_partitions_shows_the_disorder(new_cluster):
    cluster = new_cluster(3, SETTINGS).start()
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap} | QUIET)
    topic, slow, processed = cluster.create("t", 3), {0, 1, 2}, {kind: [] for kind in KINDS}
    with ExitStack() as stack:
        for kind in KINDS:
            stack.enter_context(
                Reader(cluster.bootstrap, topic, kind, processed[kind], slow, **{"auto.offset.reset": "earliest"})
            )
        write_all(cluster.bootstrap, topic, [{"key": str(key), "value": "0"} for key in range(40)])
        admin.create_partitions([NewPartitions(topic, 6)])[topic].result()
        until(lambda: all(len(cluster.partitions(topic, node)) == 6 for node in cluster.brokers), "all to hear of it")
        write_all(cluster.bootstrap, topic, [{"key": str(key), "value": "1"} for key in range(40)])
        until(lambda: all(processed.values()), "the new partitions to be read")
        slow.clear()
        until(lambda: all(len(set(each)) == 80 for each in processed.values()), "every record")
    assert all(disorder(each) for each in processed.values()) and growths(cluster, topic) == []


def test_the_prompt_does_not_reorder_a_producer_without_sequence_numbers(shared, topic):
    shared.create(topic, 1, QUICK)
    producer = Producer(
        {"bootstrap.servers": shared.bootstrap, "linger.ms": 0, "batch.num.messages": 1, "log_level": 0}
    )
    producer.produce(topic, "0", "key", 0)
    producer.flush()
    grow(shared, topic, 2)
    shared.admin("topic", "describe", topic, through=shared.leader(topic))
    for number in range(1, 200):
        producer.produce(topic, str(number), "key", 0)
    assert producer.flush(30) == 0
    assert [int(record.value()) for record in read_all(shared.bootstrap, topic, 1)] == list(range(200))


@pytest.mark.parametrize("client", ["confluent-kafka", "kafka-python"])
def test_an_idle_producer_wakes_knowing_of_the_growth_or_is_told_at_once(shared, topic, client):
    shared.create(topic, 1, {"growth.quiet.ms": 3000})
    if client == "kafka-python":
        producer = kafka.KafkaProducer(bootstrap_servers=shared.bootstrap.split(","))
    else:
        producer = Producer({"bootstrap.servers": shared.bootstrap, "log_level": 0})

    def write():
        for key in range(40):
            (producer.send if client == "kafka-python" else producer.produce)(topic, b"", str(key).encode())
        producer.flush()

    write()
    grow(shared, topic, 2)
    await_seal(shared, topic)
    write()
    if client == "kafka-python":
        assert 5 < shared.partitions(topic)[1]["end_offset"] < 35 and growths(shared, topic)[0]["late_records"] == 0
    else:
        # It skips the refresh if it has lost its only connection, and then that first burst is late.
        until(lambda: shared.partitions(topic)[1]["end_offset"] or growths(shared, topic)[0]["late_records"], "a count")
        write()
        assert shared.partitions(topic)[1]["end_offset"] > 5


SLEEPER = """
import os, signal, sys
from confluent_kafka import Producer
producer = Producer({"bootstrap.servers": sys.argv[1], "linger.ms": 60000, "log_level": 0})
for pauses in [False, True]:
    for key in range(40):
        producer.produce(sys.argv[2], "", str(key))
    if pauses:
        os.kill(os.getpid(), signal.SIGSTOP)
    assert producer.flush(30) == 0
"""


def test_a_paused_producers_late_records_are_delivered_and_counted(shared, topic):
    shared.create(topic, 3, QUICK)
    with subprocess.Popen([sys.executable, "-c", SLEEPER, shared.bootstrap, topic]) as sleeper:
        try:
            until(lambda: " T " in open(f"/proc/{sleeper.pid}/stat").read(), "it to pause")
            grow(shared, topic, 6)
            await_seal(shared, topic)
        finally:
            subprocess.run(["kill", "-CONT", str(sleeper.pid)], check=True)
    moved = sum(zlib.crc32(str(key).encode()) % 6 >= 3 for key in range(40))
    assert len(read_all(shared.bootstrap, topic, 6)) == 80
    until(lambda: moved / 2 <= growths(shared, topic)[0]["late_records"] <= moved, "the count")
    assert "came after the seal" in shared.tool("ottla-admin", "topic", "describe", topic).stdout.decode()


@pytest.mark.parametrize("kind", ["range", "kip848"])
def test_markers_aborted_and_deleted_records_and_empty_parents_hold_nobody_up(shared, topic, kind):
    shared.create(topic, 4, QUICK)
    producer = Producer({"bootstrap.servers": shared.bootstrap, "transactional.id": topic} | QUIET)
    producer.init_transactions()
    for end in [producer.commit_transaction, producer.abort_transaction]:
        producer.begin_transaction()
        producer.produce(topic, "x", partition=0)
        producer.flush()
        end()
    write_all(shared.bootstrap, topic, [{"value": "x", "partition": index} for index in [1, 2]])
    admin = AdminClient({"bootstrap.servers": shared.bootstrap} | QUIET)
    [each.result() for each in admin.delete_records([TopicPartition(topic, 1, 1)]).values()]
    member = Member(shared.bootstrap, topic, topic, kind, {"enable.auto.commit": False})
    poll_until([member], lambda: len(member.records) == 2, "the records")
    member.consumer.commit(offsets=[TopicPartition(topic, 0, 1), TopicPartition(topic, 2, 0)], asynchronous=False)
    grow(shared, topic, 8)
    poll_until([member], lambda: owned(member) == [0, 1, 2, 3, 4, 5, 7], "all but the child of the unread parent")
    await_seal(shared, topic)
    expected = {"kind": "growth", "topic": topic, "partition": 6, "parent": 2, "committed_offset": 0, "boundary": 1}
    found, *others = obstacles(shared, topic)
    assert not others, found
    assert "waits for partition 2" in found.pop("problem") and "group release" in found.pop("remedy")
    assert found == expected
    assert "group release" in shared.tool("ottla-admin", "group", "describe", topic).stdout.decode()

    shared.admin("group", "release", topic, "--topic", topic)
    poll_until([member], lambda: owned(member) == list(range(8)), "the release")
    grow(shared, topic, 16)
    poll_until([member], lambda: len(owned(member)) == 15, "the next growth, which that release does not cover")
    member.close()


def test_a_group_that_comes_later_reads_in_order_or_begins_at_the_end(shared, topic):
    write_all(shared.bootstrap, shared.create(topic, 1, QUICK), [{"value": "old"}])
    grow(shared, topic, 2)
    await_seal(shared, topic)
    write_all(shared.bootstrap, topic, [{"value": "newer", "partition": 1}])
    replayer = Member(shared.bootstrap, f"{topic}-all", topic, "range", {"enable.auto.commit": False})
    poll_until([replayer], lambda: replayer.records, "the parent")
    tail = Member(shared.bootstrap, f"{topic}-tail", topic, "range", {"auto.offset.reset": "latest"})
    poll_until([tail], lambda: owned(tail) == [0, 1], "the child")
    poll_until([replayer], lambda: True, "one more look")
    assert (tail.values(), replayer.values(), owned(replayer)) == ([], [b"old"], [0])
    assert "group release" in shared.findings()["growth"]
    replayer.consumer.commit(asynchronous=False)
    poll_until([replayer], lambda: replayer.values() == [b"old", b"newer"], "the child")
    tail.close()
    replayer.close()


def test_a_leader_that_has_not_heard_of_the_growth_gets_the_new_partitions_all_the_same(shared, topic):
    shared.create(topic, 2, QUICK)
    consumer = kafka.KafkaConsumer(
        topic, bootstrap_servers=shared.bootstrap.split(","), group_id=topic, heartbeat_interval_ms=200
    )
    # It stalls if a join that new metadata began ends between two polls. So it asks first, and its polls are long.
    assert consumer.partitions_for_topic(topic) == {0, 1}
    until(lambda: consumer.poll(2000) or len(consumer.assignment()) == 2, "its partitions")
    grow(shared, topic, 4)
    until(lambda: len(shared.partitions(topic)) == 4, "the growth")
    write_all(shared.bootstrap, topic, [{"value": "first", "partition": 3}])
    assert [record.value for [record] in until(lambda: consumer.poll(20_000), "the record").values()] == [b"first"]
    consumer.close()


def test_wrong_counts_warnings_and_the_setting_that_opts_in(shared, topic):
    shared.create(topic, 3, {"cleanup.policy": "compact"} | QUICK)
    for count, nearest in [(7, "6 and 9"), (2, "6 and 9"), (3, "6 and 9"), (100, "99 and 102")]:
        assert nearest in shared.refusal("topic", "grow", topic, "--partitions", count)
    planned = shared.admin("topic", "grow", topic, "--partitions", 6, "--dry-run")
    assert "compacted" in planned["warnings"][0] and len(shared.partitions(topic)) == 3
    shared.admin("topic", "alter", topic, "--config", "growth.in.order=true")
    until(
        lambda: all(
            shared.admin("topic", "describe", topic, through=it)["config"].get("growth.in.order")
            for it in shared.brokers
        ),
        "all to hear",
    )
    assert "6 and 9" in shared.refusal("topic", "alter", topic, "--partitions", 7)
    shared.admin("topic", "alter", topic, "--partitions", 6)
    write_all(shared.bootstrap, topic, [{"key": str(key), "partition": 0} for key in range(40)])
    until(lambda: await_seal(shared, topic)["has_other_partitioner"], "the warning")


def test_a_cooperative_group_shares_out_a_grown_topic(shared, topic):
    grow(shared, shared.create(topic, 1, QUICK), 2)
    await_seal(shared, topic)
    members = [Member(shared.bootstrap, topic, topic, "cooperative")]
    settle(members, [2])
    members.append(Member(shared.bootstrap, topic, topic, "cooperative"))
    settle(members, [1, 1])
    close_all(members)


def test_a_group_whose_offsets_were_deleted_waits_for_the_parent_again(shared, topic):
    write_all(shared.bootstrap, shared.create(topic, 1, QUICK), [{"value": "old"}])
    grow(shared, topic, 2)
    await_seal(shared, topic)
    for _ in range(2):
        member = Member(shared.bootstrap, topic, topic, "range", {"enable.auto.commit": False})
        poll_until([member], lambda member=member: member.records, "the parent")
        assert owned(member) == [0]
        member.consumer.commit(asynchronous=False)
        poll_until([member], lambda member=member: owned(member) == [0, 1], "the child")
        member.close()
        shared.admin("group", "delete-offsets", topic, "--topic", topic)


def connection_after_growth(cluster, topic):
    grow(cluster, cluster.create(topic, 1, QUICK), 2)
    await_seal(cluster, topic)
    return Connection(cluster.leader(topic))


def test_a_new_connection_with_one_key_that_may_have_moved_is_told_once(shared, topic):
    connection, written = connection_after_growth(shared, topic), batch([b"x"], key=DOUBTFUL_KEY)
    assert [connection.produce(topic, written)[0] for _ in range(2)] == [KafkaError.NOT_LEADER_FOR_PARTITION, 0]


def test_a_batch_behind_a_refused_one_does_not_overtake_it(shared, topic):
    connection = connection_after_growth(shared, topic)
    first, second = (batch([value], key=DOUBTFUL_KEY) for value in [b"1", b"2"])
    for each in [first, second, first, second]:
        connection.send_produce(topic, each)
    assert [connection.produced()[0] for _ in range(4)] == [KafkaError.NOT_LEADER_FOR_PARTITION] * 2 + [0, 0]
