"""Groups that are stuck on a record, getting them past it, and keeping such records out."""

import json
import subprocess
import sys

import pytest
from confluent_kafka import KafkaError, TopicPartition

import registry
from cluster import http_get, until
from load import QUIET, read_all, write_all
from members import KINDS, SETTINGS, Member, poll_until
from wire import Connection, batch

CRASHER = """
import json, sys
from confluent_kafka import Consumer
settings, topic, is_mended = json.loads(sys.argv[1])
consumer = Consumer(settings)
consumer.subscribe([topic])
try:
    while (record := consumer.poll(30)).value() != b"end":
        print(record.value().decode() if is_mended else int(record.value()), flush=True)
        consumer.commit(record, asynchronous=False)
    consumer.commit(record, asynchronous=False)
finally:
    consumer.close()
"""


def run_crasher(cluster, topic, kind, is_mended=False):
    """Whether it came to the end, and what it processed."""
    settings = {"bootstrap.servers": cluster.bootstrap, "group.id": topic, "auto.offset.reset": "earliest"}
    settings |= QUIET | KINDS[kind] | {"enable.auto.commit": False, "fetch.wait.max.ms": 20}
    result = subprocess.run(
        [sys.executable, "-c", CRASHER, json.dumps([settings, topic, is_mended])], capture_output=True
    )
    return result.returncode == 0, result.stdout.decode().split()


def fill(cluster, topic, *values, partition=0):
    records = [{"value": value, "key": "k", "partition": partition, "headers": {"own": "1"}} for value in values]
    write_all(cluster.bootstrap, topic, records)


def obstacles(cluster, group):
    return cluster.admin("group", "describe", group)["obstacles"]


def committed(cluster, group):
    return [each["committed_offset"] for each in cluster.admin("group", "describe", group)["partitions"]]


def skip(topic, *flags):
    return ["group", "skip", topic, "--topic", topic, "--partition", 0, *flags]


def crash_until(cluster, topic, kind, condition, what):
    until(lambda: run_crasher(cluster, topic, kind) and condition(), what, 90)


@pytest.mark.parametrize("kind", ["range", "kip848"])
def test_a_crash_loop_is_detected_skipped_past_and_redriven(shared, topic, kind):
    fill(shared, shared.create(topic), "1", "poison\x1b[2J", "3", "end")
    assert run_crasher(shared, topic, kind) == (False, ["1"]) and obstacles(shared, topic) == []
    crash_until(shared, topic, kind, lambda: obstacles(shared, topic), "the crashes to be noticed")
    [found] = obstacles(shared, topic)
    assert (found["kind"], found["partition"], found["offset"], found["record"]["value"]) == (
        "crashing",
        0,
        1,
        "poison\x1b[2J",
    )
    text = shared.tool("ottla-admin", "group", "describe", topic).stdout.decode()
    assert "value: poison" in text and "\x1b" not in text
    assert f"group skip {topic} --topic {topic} --partition 0" in shared.findings()["stuck_group"]
    metric = f'ottla_group_stuck_offset{{group="{topic}",kind="crashing",partition="0",topic="{topic}"}} 1'
    assert any(metric in http_get(node.http, "/metrics") for node in shared.brokers)

    assert shared.admin(*skip(topic))["next_offset"] == 2
    assert run_crasher(shared, topic, kind) == (True, ["3"]) and obstacles(shared, topic) == []
    assert "nothing to skip" in shared.refusal(*skip(topic))
    [letter] = shared.admin("dead-letter", "list", topic)
    assert (letter["origin"], letter["group"]) == ({"topic": topic, "partition": 0, "offset": 1}, topic)

    assert [shared.admin("dead-letter", "redrive", f"{topic}-dead-letters")["records"] for _ in range(2)] == [1, 0]
    fill(shared, topic, "end")
    assert run_crasher(shared, topic, kind, is_mended=True) == (True, ["poison\x1b[2J"])
    redriven = read_all(shared.bootstrap, topic, 1)[4]
    assert (redriven.key(), dict(redriven.headers())) == (
        b"k",
        {"own": b"1", "ottla.redriven.offset": b"1", "ottla.redriven.group": topic.encode()},
    )
    assert (shared.admin("dead-letter", "list", topic), len(shared.admin("dead-letter", "list", topic, "--all"))) == (
        [],
        1,
    )


@pytest.mark.parametrize("kind", ["range", "cooperative", "kip848"])
def test_a_live_member_that_retries_is_moved_on_and_cannot_undo_it(shared, topic, kind):
    fill(shared, shared.create(topic, 2), "0", "1", "poison", "3")
    member = Member(shared.bootstrap, topic, topic, kind, {"enable.auto.commit": False})
    poll_until([member], lambda: len(member.records) == 4, "the records")
    member.consumer.commit(offsets=[TopicPartition(topic, 0, 1)], asynchronous=False)
    # One that is merely slow or paused is not stuck.
    assert obstacles(shared, topic) == []

    def retry():
        if member.records and member.records[-1].offset() == 3:
            member.records.clear()
            member.consumer.seek(TopicPartition(topic, 0, 2))
        return obstacles(shared, topic)

    [found] = poll_until([member], retry, "the retries to be noticed")
    assert (found["kind"], found["committed_offset"], found["offset"]) == ("retrying", 1, 2)
    poll_until([member], lambda: member.records, "the last retry")
    for wrong in [0, 4]:
        assert "from offset 1 to 3" in shared.refusal(*skip(topic, "--through", wrong))
    assert shared.admin(*skip(topic, "--through", 2))["records"] == 2
    member.consumer.commit(offsets=[TopicPartition(topic, 0, 2)], asynchronous=False)
    assert committed(shared, topic)[0] == 3
    member.records.clear()
    poll_until([member], lambda: (topic, 0) in member.revoked and member.records, "the partition to come back")
    assert member.values() == [b"3"] and ((topic, 1) in member.revoked) == (kind == "range")
    assert [record.value() for record in read_all(shared.bootstrap, f"{topic}-dead-letters", 1)] == [b"1", b"poison"]
    member.close()


def test_a_member_that_rebalances_send_back_is_not_retrying(shared, topic):
    fill(shared, shared.create(topic), "slow")
    member = Member(shared.bootstrap, topic, topic, "range", {"enable.auto.commit": False})
    poll_until([member], lambda: member.records, "the record")
    for number in range(4):
        member.records.clear()
        member.consumer.subscribe([topic, shared.create(f"{topic}-{number}")])
        poll_until([member], lambda: member.records, "the record again")
    assert obstacles(shared, topic) == []
    member.close()


def test_a_skip_whose_copy_fails_moves_nothing(shared, topic):
    fill(shared, shared.create(topic), "1", "small", "x" * 5000)
    run_crasher(shared, topic, "range")
    small = shared.create(f"{topic}-small", 1, {"max.message.bytes": 1000})
    assert "max.message.bytes" in shared.refusal(*skip(topic, "--through=2", "--dead-letter-topic", small))
    assert (committed(shared, topic), read_all(shared.bootstrap, small, 1)) == ([1], [])


def test_a_policy_skips_after_crashes_up_to_its_cap(shared, topic):
    fill(shared, shared.create(topic), "1", "first", "2", "second", "end")
    shared.admin("group", "config", topic, "--config=skip.after.crashes=2", "--config=skip.max.records=1")
    crash_until(shared, topic, "range", lambda: committed(shared, topic) == [3], "the first to be skipped")
    crash_until(shared, topic, "range", lambda: f"dead letters wait in {topic}-dead" in shared.logs(), "the cap")
    assert [letter["value"] for letter in shared.admin("dead-letter", "list", topic)] == ["first"]
    assert committed(shared, topic) == [3]


def outcome(node, topic, *values):
    """Of one batch: its error code, and the indexes of the records at fault."""
    connection = Connection(node)
    connection.send_produce(topic, batch(list(values)), version=8)
    reader = connection.receive()
    reader.read("i"), reader.string(), reader.read("ii")
    return reader.read("hqqq")[0], reader.array(lambda: (reader.read("i"), reader.string())[0])


@pytest.mark.parametrize(
    ("kind", "schema", "good", "bad"),
    [
        ("AVRO", registry.record(n="int", text="string"), b"\x02\x02a", b"\x02\x10a"),
        ("PROTOBUF", 'syntax = "proto3"; message M { string text = 1; }', b"\x00\x0a\x01a", b"\x00\x0a\x09a"),
        ("JSON", {"type": "object", "required": ["n"]}, b'{"n": 1}', b"{}"),
    ],
)
def test_a_topic_refuses_records_that_do_not_fit_its_schemas(shared, topic, kind, schema, good, bad):
    api = registry.Registry(shared[1])
    shared.create(topic, 1, {"value.schema.validation": "full"})
    own = b"\0" + api.register(f"{topic}-value", schema, schemaType=kind).to_bytes(4)
    foreign = b"\0" + api.register(f"{topic}-other", registry.record(topic)).to_bytes(4)
    write_all(shared.bootstrap, topic, [{"value": own + good}, {"value": None}])
    for wrong in [b"plain", foreign, own + bad]:
        assert outcome(shared.leader(topic), topic, own + good, wrong) == (KafkaError.INVALID_RECORD, [1])
    shared.admin("topic", "alter", topic, "--config=value.schema.validation=id", through=shared.leader(topic))
    assert outcome(shared.leader(topic), topic, own + bad) == (0, [])
    assert len(read_all(shared.bootstrap, topic, 1)) == 3
    assert (
        "record 0: its value does not begin"
        in shared.tool("ottla-console-producer", "--topic", topic, stdin=b"x\n").stderr.decode()
    )


def test_a_broker_without_a_registry_asks_one_that_has(new_cluster):
    cluster = new_cluster(2, SETTINGS)
    cluster[2].arguments += ["--roles", "broker,controller"]
    prefix = b"\0" + registry.Registry(cluster.start()[1]).register("t-value", '"int"').to_bytes(4)
    cluster.create("t", 2, {"value.schema.validation": "full"}, replicas=1)
    assert {each["leader"] for each in cluster.partitions("t")} == {1, 2}
    write_all(cluster.bootstrap, "t", [{"value": prefix + b"\x02", "partition": index} for index in range(2)])
    index = next(each["partition"] for each in cluster.partitions("t") if each["leader"] == 2)
    assert Connection(cluster[2]).produce("t", batch([prefix + b"\xff"]), partition=index) == (
        KafkaError.INVALID_RECORD,
        -1,
    )


def test_a_group_without_a_commit_is_skipped_only_by_name_and_all_works_where_every_topic_validates(new_cluster):
    cluster = new_cluster(1, SETTINGS | {"log.value.schema.validation": "id"}).start()
    assert registry.Registry(cluster[1]).register("other-value", '"int"') == 1
    fill(cluster, cluster.create("t", 1, {"value.schema.validation": "none"}), "poison", "end")
    assert run_crasher(cluster, "t", "range") == (False, [])
    assert "has no commit" in cluster.refusal(*skip("t"))
    assert cluster.admin(*skip("t", "--through=0"))["next_offset"] == 1


def test_a_letter_that_names_another_topic_is_not_redriven_with_this_ones(shared, topic):
    other, letters = shared.create(f"{shared.create(topic)}-other"), shared.create(f"{topic}-dead-letters")
    headers = {"ottla.dead.topic": other, "ottla.dead.partition": "0", "ottla.dead.offset": "0"}
    write_all(shared.bootstrap, letters, [{"value": "forged", "headers": headers}])
    assert f"not from {topic};" in shared.refusal("dead-letter", "redrive", topic)
    assert read_all(shared.bootstrap, other, 1) == []
