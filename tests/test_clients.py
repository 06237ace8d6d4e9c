"""Four outside clients, unmodified, write and read each other's records."""

import asyncio
import json
import subprocess
import time

import aiokafka
import kafka
import pytest
from confluent_kafka import TIMESTAMP_CREATE_TIME, TIMESTAMP_LOG_APPEND_TIME
from kafka.partitioner.default import murmur2

import wire
from cluster import until
from load import read_all, write_all

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
HEADERS = [("a", b"1"), ("a", b"2")]
# Long and repetitive, since clients send a batch plain if compressing does not shrink it.
RECORDS = [(b"key", b"verse " * 200, HEADERS), (None, b"no key " * 200, HEADERS), (b"no value " * 200, None, HEADERS)]


def write_confluent(bootstrap, topic, codec, _):
    records = [{"key": key, "value": value, "headers": headers} for key, value, headers in RECORDS]
    write_all(bootstrap, topic, records, {"compression.type": codec, "enable.idempotence": True})


def write_kafka_python(bootstrap, topic, codec, _):
    producer = kafka.KafkaProducer(bootstrap_servers=bootstrap, compression_type=None if codec == "none" else codec)
    for key, value, headers in RECORDS:
        producer.send(topic, value, key, headers).get(30)
    producer.close()


def write_aiokafka(bootstrap, topic, codec, _):
    async def write():
        options = {"compression_type": None if codec == "none" else codec, "enable_idempotence": True}
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=bootstrap, **options) as producer:
            for key, value, headers in RECORDS:
                await producer.send_and_wait(topic, value, key, headers=headers)

    asyncio.run(write())


def write_kcat(bootstrap, topic, codec, kcat):
    lines = b"".join((key or b"") + b":" + (value or b"") + b"\n" for key, value, _ in RECORDS)
    flags = ["-K:", "-Z", "-H", "a=1", "-H", "a=2", "-X", f"compression.codec={codec}"]
    subprocess.run([kcat, "-P", "-b", bootstrap, "-t", topic, *flags], input=lines, check=True, timeout=60)


def read_confluent(bootstrap, topic, _count, _):
    return [(each.key(), each.value(), each.headers()) for each in read_all(bootstrap, topic, 1)]


def read_kafka_python(bootstrap, topic, count, _):
    consumer = kafka.KafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest", consumer_timeout_ms=30000)
    consumer.assign([kafka.TopicPartition(topic, 0)])
    records = [next(consumer) for _ in range(count)]
    consumer.close()
    return [(each.key, each.value, each.headers) for each in records]


def read_aiokafka(bootstrap, topic, count, _):
    async def read():
        async with aiokafka.AIOKafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest") as consumer:
            consumer.assign([aiokafka.TopicPartition(topic, 0)])
            return [await asyncio.wait_for(consumer.getone(), 30) for _ in range(count)]

    return [(each.key, each.value, list(each.headers)) for each in asyncio.run(read())]


def read_kcat(bootstrap, topic, count, kcat):
    command = [kcat, "-C", "-b", bootstrap, "-t", topic, "-c", str(count), "-J", "-X", "check.crcs=true"]
    lines = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.splitlines()

    def record(key, payload, headers, **_):
        pairs = [(name, value.encode()) for name, value in zip(headers[::2], headers[1::2], strict=True)]
        return key and key.encode(), payload and payload.encode(), pairs

    return [record(**json.loads(line)) for line in lines]


@pytest.mark.parametrize("codec", CODECS)
def test_every_client_reads_what_every_client_wrote(shared, topic, codec, kcat):
    shared.create(topic)
    writers = [write_confluent, write_kafka_python, write_aiokafka, write_kcat]
    for write in writers:
        write(shared.bootstrap, topic, codec, kcat)
    assert {header.codec for header in wire.headers(shared.leader(topic).stored(topic))} == {CODECS.index(codec)}

    expected = RECORDS * len(writers)
    for read in [read_confluent, read_kafka_python, read_aiokafka, read_kcat]:
        assert read(shared.bootstrap, topic, len(expected), kcat) == expected, read.__name__
    ours = shared.tool("ottla-console-consumer", "--topic", topic, "--from-beginning", "--max-messages", len(expected))
    assert ours.stdout.splitlines() == [value or b"null" for _, value, _ in expected]


@pytest.mark.parametrize("codec", CODECS)
def test_outside_clients_read_the_console_producer_and_a_topics_own_codec(shared, topic, codec):
    shared.create(topic)
    shared.tool(
        "ottla-console-producer", "--topic", topic, "--compression-codec", codec, stdin=b"ours\n"
    ).check_returncode()
    shared.admin(
        "topic",
        "alter",
        topic,
        "--config",
        "compression.type=" + codec.replace("none", "uncompressed"),
        through=shared.leader(topic),
    )
    write_confluent(shared.bootstrap, topic, "gzip", None)

    assert {header.codec for header in wire.headers(shared.leader(topic).stored(topic))} == {CODECS.index(codec)}
    for read in [read_confluent, read_kafka_python]:
        assert [value for _, value, _ in read(shared.bootstrap, topic, 4, None)] == [b"ours"] + [
            value for _, value, _ in RECORDS
        ]


def test_the_console_producer_sends_a_key_where_java_would(shared, topic):
    shared.create(topic, partitions=7)
    lines = b"".join(b"%s,v\n" % (b"k\xe9" * 5)[:length] for length in range(1, 11))
    shared.tool("ottla-console-producer", "--topic", topic, "--key-separator", ",", stdin=lines).check_returncode()
    records = read_all(shared.bootstrap, topic, 7)
    assert [each.partition() for each in records] == [(murmur2(each.key()) & 0x7FFFFFFF) % 7 for each in records]
    assert len(records) == 10


@pytest.mark.parametrize("acks", [0, 1, -1])
def test_a_topic_is_created_on_first_use_with_three_copies(shared, topic, acks):
    write_all(shared.bootstrap, topic, [{"value": b"first"}], {"acks": acks})
    until(lambda: [each.value() for each in read_all(shared.bootstrap, topic, 1)] == [b"first"], "the record")
    assert shared.admin("topic", "describe", topic)["effective_config"]["min.insync.replicas"] == "2"
    shared.await_identical_replicas(topic)


def test_a_records_time_is_the_producers_or_the_brokers(shared, topic):
    stamped = shared.create(topic + "-stamped", settings={"message.timestamp.type": "LogAppendTime"})
    began = int(time.time() * 1000)
    write_all(shared.bootstrap, shared.create(topic), [{"value": b"v", "timestamp": began - 5000}])
    (told,) = write_all(shared.bootstrap, stamped, [{"value": b"v", "timestamp": began - 5000}])

    assert read_all(shared.bootstrap, topic, 1)[0].timestamp() == (TIMESTAMP_CREATE_TIME, began - 5000)
    kind, stored = read_all(shared.bootstrap, stamped, 1)[0].timestamp()
    assert kind == TIMESTAMP_LOG_APPEND_TIME and stored >= began and told.timestamp() == (kind, stored)
