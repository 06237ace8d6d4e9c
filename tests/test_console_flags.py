"""Kafka's own flags on the console tools, JSON Lines, and places to start and stop."""

import json
import time

import pytest

from cluster import one_sentence
from load import read_all, write_all


def produce(cluster, topic, lines, *flags):
    return cluster.tool("ottla-console-producer", "--topic", topic, *flags, stdin=lines)


def consume(cluster, topic, *flags):
    result = cluster.tool("ottla-console-consumer", "--topic", topic, "--until-end", *flags)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


@pytest.mark.parametrize(
    ("reader", "formatter"), [("--property", "--property"), ("--reader-property", "--formatter-property")]
)
def test_a_tutorials_lines_work(shared, topic, tmp_path, reader, formatter):
    settings = tmp_path / "client.properties"
    settings.write_bytes(b"\xef\xbb\xbf# saved on Windows\r\nclient.id = tutorial\r\n")
    parsing = [
        f"{reader}={each}" for each in ("parse.key=true", "key.separator= ", "parse.headers=true", "null.marker=-")
    ]
    flags = [*parsing, "--producer.config", settings, "--producer-property", "acks=all", "--sync"]
    produce(shared, topic, b"a:1,b:-\tk hello world\n-\tk -\n", *flags).check_returncode()

    printing = [f"{formatter}=print.{each}=true" for each in ("key", "offset", "headers", "partition")]
    printed = consume(
        shared, topic, "--from-beginning", *printing, formatter, "key.separator=|", "--consumer.config", settings
    )
    assert printed == b"Partition:0|Offset:0|a:1,b:null|k|hello world\nPartition:0|Offset:1|NO_HEADERS|k|null\n"


def test_json_lines_carry_any_record_to_another_topic(shared, topic, tmp_path):
    records = [
        {"key": b"\xff\x00", "value": 'é\n"'.encode(), "headers": [("h", b"\xfe"), ("h", None)], "timestamp": 1234},
        {"key": b"", "value": None},
    ]
    write_all(shared.bootstrap, shared.create(topic), records)
    (tmp_path / "dump").write_bytes(dump := consume(shared, topic, "--earliest", "--format", "json") + b"\r\n")
    assert json.loads(dump.splitlines()[0])["key"] == {"base64": "/wA="}
    produce(shared, topic + "-copy", b"", "--format", "json", "--file", tmp_path / "dump").check_returncode()

    def parts(topic):
        return [
            (each.key(), each.value(), each.headers(), each.timestamp())
            for each in read_all(shared.bootstrap, topic, 1)
        ]

    assert parts(topic + "-copy") == parts(topic)
    broken = one_sentence(produce(shared, topic, b'{"value": "fine"}\n\n{"value": \n', "--format", "json"))
    assert "line 3" in broken and "(lines written: 1)" in broken


def test_places_to_start(shared, topic):
    now = int(time.time() * 1000)
    records = [{"value": b"%d" % age, "timestamp": now - age * 3_600_000, "partition": 1} for age in (4, 3, 2, 1)]
    write_all(shared.bootstrap, shared.create(topic, 2), records)
    assert consume(shared, topic) == b""
    assert consume(shared, topic, "--last", 3) == b"3\n2\n1\n"
    assert consume(shared, topic, "--from-time", "150m ago") == b"2\n1\n"
    assert consume(shared, topic, "--partition", 1, "--offset", 3) == b"1\n"


@pytest.mark.parametrize(("ours", "theirs"), [("murmur2_random", "murmur2_random"), ("consistent_random", None)])
def test_shell_and_python_send_a_key_to_the_same_partition(shared, topic, ours, theirs):
    keys = [b"driver-%d" % number for number in range(40)]
    write_all(
        shared.bootstrap, shared.create(topic, 7), [{"key": key} for key in keys], theirs and {"partitioner": theirs}
    )
    lines = b"".join(key + b"\tv\n" for key in keys)
    produce(
        shared, topic, lines, "--key-separator", "\\t", "--producer-property", f"partitioner={ours}"
    ).check_returncode()
    assert len({(each.key(), each.partition()) for each in read_all(shared.bootstrap, topic, 7)}) == len(keys)


def test_what_is_misremembered_gets_its_name(shared, topic):
    assert "or all" in one_sentence(produce(shared, topic, b"", "--producer-property", "acks=2"))
    assert "did you mean parse.key?" in one_sentence(produce(shared, topic, b"", "--property", "parse.keys=true"))
    assert b"--from-beginning" in shared.tool("ottla-console-consumer", "--topic", topic, "--from-begining").stderr


def test_the_flags_of_kafkas_admin_tools(shared, topic):
    def admin(line):
        return shared.admin(*line.split())

    assert admin(f"topics --create --topic {topic} --partitions 2 --replication-factor 3")["replica_count"] == 3
    admin(f"topics --alter --topic {topic} --partitions 3")
    settings = "cleanup.policy=[compact,delete],retention.ms=9000"
    admin(f"configs --alter --entity-type topics --entity-name {topic} --add-config {settings}")
    admin(f"configs --alter --topic {topic} --delete-config retention.ms")
    assert admin(f"configs --describe --topic {topic}")["config"] == {"cleanup.policy": "compact,delete"}

    admin(f"consumer-groups --group {topic} --reset-offsets --to-earliest --topic {topic} --execute")
    assert not admin(f"consumer-groups --group {topic} --reset-offsets --to-latest --all-topics --dry-run")["executed"]
    assert len(admin(f"consumer-groups --describe --group {topic} --members")["partitions"]) == 3
    admin(f"consumer-groups --delete --group {topic}")
    admin(f"topics --delete --topic {topic}")
    assert topic not in [each["name"] for each in admin("topics --list") + admin("consumer-groups --list")]
