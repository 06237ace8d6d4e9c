"""Retention, DeleteRecords and compaction."""

import asyncio
import random
import shutil
import time

import aiokafka
import kafka
import pytest
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from cluster import until
from load import read_all, write_all
from wire import Connection, batch, headers

SETTINGS = {"log.retention.check.interval.ms": 100, "log.cleaner.backoff.ms": 50}
COMPACT = {"cleanup.policy": "compact", "segment.ms": 200, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}


@pytest.fixture
def cluster(new_cluster):
    return new_cluster(3, SETTINGS).start()


def pairs(cluster, topic):
    return [(record.key(), record.value()) for record in read_all(cluster.bootstrap, topic, 1)]


def bounds(cluster, topic):
    (partition,) = cluster.partitions(topic)
    return partition["start_offset"], partition["end_offset"]


def stored_records(node, topic):
    return sum(header.count for header in headers(node.stored(topic)))


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_an_idle_topic_frees_every_disk_even_after_a_far_future_timestamp(cluster, topic, policy):
    cluster.create(topic, settings={"cleanup.policy": policy, "message.timestamp.after.max.ms": 2**62})
    write_all(cluster.bootstrap, topic, [{"key": b"k", "value": b"v", "timestamp": 2**60}])
    cluster.admin("topic", "alter", topic, "--config", "retention.ms=300")
    until(lambda: not any(node.stored(topic) for node in cluster.brokers), "the segments to go")
    assert bounds(cluster, topic) == (1, 1)
    assert write_all(cluster.bootstrap, topic, [{"key": b"k", "value": b"v"}])[0].offset() == 1


def test_size_is_limited_and_a_follower_behind_the_start_recovers(cluster, topic):
    cluster.create(topic, settings={"segment.bytes": 5000, "retention.bytes": 20000})
    connection, away = Connection(cluster.leader(topic)), cluster.followers(topic)[0]
    connection.produce(topic, batch([b"early"]))
    away.stop()
    assert {connection.produce(topic, batch([bytes(1000)]))[0] for _ in range(100)} == {0}
    until(lambda: all(len(node.stored(topic)) < 26000 for node in cluster.brokers), "the disks to be trimmed")
    cluster.start().await_in_sync(topic)
    cluster.await_identical_replicas(topic)
    assert 20000 <= len(away.stored(topic)) and b"early" not in away.stored(topic)


def test_deleted_records_stay_deleted_through_failover_and_a_refill(cluster, topic):
    leader = cluster.leader(cluster.create(topic))
    Connection(leader).produce(topic, batch([b"0", b"1", b"2", b"3"]))
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap, "log_level": 0})

    def delete_before(offset, topic=topic):
        (future,) = admin.delete_records([TopicPartition(topic, 0, offset)]).values()
        return future.result(30).low_watermark

    assert [delete_before(2), delete_before(1)] == [2, 2]
    with pytest.raises(KafkaException, match="OFFSET_OUT_OF_RANGE"):
        delete_before(5)
    with pytest.raises(KafkaException, match="POLICY_VIOLATION"):
        delete_before(0, cluster.create(topic + "-table", settings=COMPACT))
    leader.kill()
    leader.wipe()
    assert [value for _, value in pairs(cluster, topic)] == [b"2", b"3"]
    cluster.start().await_in_sync(topic)
    until(lambda: cluster.leader(topic) is leader, "the refilled node to lead")
    assert [value for _, value in pairs(cluster, topic)] == [b"2", b"3"]


def test_every_client_reads_a_compacted_topic(cluster, topic):
    leader = cluster.leader(cluster.create(topic, settings=COMPACT))
    for codec in ("none", "gzip", "lz4", "zstd"):
        records = [{"key": b"%d" % key, "value": codec.encode() * 50} for key in range(5)] + [
            {"key": codec, "value": b"own"}
        ]
        write_all(cluster.bootstrap, topic, records, {"compression.type": codec, "enable.idempotence": True})
    for value in (b"a", b"b", None):
        Connection(leader).produce(topic, batch([value], key=b"0"))
    write_all(cluster.bootstrap, topic, [{"key": b"last", "value": b"own"}])
    assert Connection(leader).produce(topic, batch([b"no key"])) == (87, -1)
    until(lambda: all(stored_records(node, topic) == 9 for node in cluster.brokers), "compaction on every replica")

    keys = [b"none", b"gzip", b"lz4", b"1", b"2", b"3", b"4", b"zstd", b"last"]
    assert [key for key, _ in pairs(cluster, topic)] == keys
    options = {"bootstrap_servers": cluster.bootstrap, "auto_offset_reset": "earliest", "max_partition_fetch_bytes": 1}
    python = kafka.KafkaConsumer(topic, consumer_timeout_ms=30000, **options)
    assert [next(python).key for _ in keys] == keys
    python.close()

    async def with_aiokafka():
        async with aiokafka.AIOKafkaConsumer(topic, **options) as consumer:
            return [(await asyncio.wait_for(consumer.getone(), 30)).key for _ in keys]

    assert asyncio.run(with_aiokafka()) == keys
    ours = cluster.tool(
        "ottla-console-consumer", "--topic", topic, "--from-beginning", "--max-messages", 9, "--key-separator", " "
    )
    assert ours.stdout.split()[::2] == keys


def test_each_keys_last_value_survives_kills_in_mid_compaction(new_cluster, topic):
    cluster, rng, expected = (
        new_cluster(1, {**SETTINGS, "log.cleaner.dedupe.buffer.size": 50000}).start(),
        random.Random(1),
        {},
    )
    cluster.create(topic, settings={**COMPACT, "segment.bytes": 200000})
    node = cluster[1]

    def rewritten():
        return set(node.folder.glob(f"{topic}-0/*-*.log"))

    for _ in range(5):
        records = [
            {"key": b"%d" % rng.randrange(3000), "value": rng.choice([None, rng.randbytes(40), b"v"])}
            for _ in range(20000)
        ]
        write_all(cluster.bootstrap, topic, records, {"enable.idempotence": True, "batch.size": 20000})
        expected.update((record["key"], record["value"]) for record in records)
        before, deadline = rewritten(), time.monotonic() + 30
        while rewritten() <= before:
            assert time.monotonic() < deadline, "no compaction began"
        node.kill()
        live = {key: value for key, value in expected.items() if value}
        assert live.items() <= dict(pairs(cluster.start(), topic)).items()
        # Tombstones go at once here, so a reader that compaction overtakes may see a value and miss its tombstone.
        until(lambda live=live: len(pairs(cluster, topic)) == len(live), "one record for each key", 60)
        assert dict(pairs(cluster, topic)) == live


@pytest.mark.parametrize("has_lost_it", [False, True], ids=["never had the tombstone", "restored from before it"])
def test_a_deleted_value_does_not_come_back_with_a_replica(cluster, topic, tmp_path, has_lost_it):
    leader = cluster.leader(cluster.create(topic, settings=COMPACT))
    write_all(cluster.bootstrap, topic, [{"key": b"secret", "value": b"old"}])
    away, other = cluster.followers(topic)
    away.stop()
    shutil.copytree(away.folder / f"{topic}-0", tmp_path / "backup")
    if has_lost_it:
        cluster.start().await_in_sync(topic)
    write_all(cluster.bootstrap, topic, [{"key": b"secret", "value": None}, {"key": b"kept", "value": b"v"}])
    until(lambda: stored_records(leader, topic) == (1 if has_lost_it else 2), "compaction")
    if has_lost_it:
        away.stop()
        shutil.rmtree(away.folder / f"{topic}-0")
        shutil.copytree(tmp_path / "backup", away.folder / f"{topic}-0")
    else:
        # Another whole pass, which would drop the tombstone if a timer alone decided.
        write_all(cluster.bootstrap, topic, [{"key": b"kept", "value": b"w"}])
        until(lambda: b"\x02v\0" not in leader.stored(topic), "another pass")
        assert b"secret" in leader.stored(topic)
    cluster.start().await_in_sync(topic)
    until(
        lambda: all(b"secret" not in node.stored(topic) for node in (away, other, leader)), "the key to go everywhere"
    )
