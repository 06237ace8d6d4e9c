"""Kafka's own flags on the console tools, JSON Lines, and places to start and stop."""

import json
import os
import pty
import subprocess
import termios
import time

import pytest

from cluster import BIN, ENVIRONMENT, one_sentence, run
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
    for each in [topic, topic + "-copy"]:
        shared.create(each, settings={"retention.ms": -1})
    write_all(shared.bootstrap, topic, records)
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
    assert admin(f"consumer-groups --group {topic} --reset-offsets --by-duration PT10M --all-topics")["partitions"]
    for narrowing in ("--dry-run", f"--topic={topic}"):
        assert shared.tool("ottla-admin", "consumer-groups", "--delete", "--group", topic, narrowing).returncode == 2
    admin(f"consumer-groups --delete-offsets --group {topic} --topic {topic}:0,1")
    assert len(admin(f"consumer-groups --describe --group {topic}")["partitions"]) == 1
    assert admin("topics --describe --under-replicated-partitions") == []
    admin(f"consumer-groups --delete --group {topic}")
    assert [admin(f"topics --delete --if-exists --topic {topic}")["deleted"] for _ in range(2)] == [True, False]
    assert topic not in [each["name"] for each in admin("topics --list") + admin("consumer-groups --list")]


@pytest.mark.parametrize("tool", ["ottla-admin", "ottla-console-producer", "ottla-console-consumer"])
def test_completions(tool):
    script = run(tool, "--completions", "bash").stdout.decode()
    assert "--bootstrap-server" in script and script.rstrip().splitlines()[-2].endswith(tool)


def test_a_closed_pipe_ends_the_consumer_of_a_quiet_topic(shared, topic):
    produce(shared, topic, b"k:only\n\n", "--key-separator=:").check_returncode()
    flags = ["--bootstrap-server", shared.bootstrap, "--topic", topic, "--earliest", "--property=print.topic=true"]
    with subprocess.Popen([BIN / "ottla-console-consumer", *flags], stdout=subprocess.PIPE) as console:
        assert console.stdout.readline() == f"Topic:{topic}\tonly\n".encode()
        console.stdout.close()
        assert console.wait(30) == 0
    assert consume(shared, topic, "--earliest") == b"only\n"


def test_include_reads_the_topics_whose_whole_names_match(shared, topic):
    for name in (f"{topic}-a", f"{topic}-b", f"old-{topic}-a"):
        produce(shared, name, name.encode()).check_returncode()
    for flags in (["--include", f"{topic}-.", "--until-end"], ["--whitelist", f"{topic}-.", "--max-messages=2"]):
        printed = shared.tool("ottla-console-consumer", "--earliest", *flags).stdout
        assert sorted(printed.decode().split()) == [f"{topic}-a", f"{topic}-b"]
    assert "no topic matches" in one_sentence(shared.tool("ottla-console-consumer", "--include", topic, "--until-end"))


def test_numbers_are_shown_as_in_the_word_count_tutorial(shared, topic):
    records = [{"key": b"all", "value": (2).to_bytes(8)}, {"value": b"odd"}, {"key": b"to", "value": (1).to_bytes(8)}]
    write_all(shared.bootstrap, shared.create(topic), records)
    classes = "org.apache.kafka.common.serialization"
    flags = f"""--topic {topic} --from-beginning --formatter kafka.tools.DefaultMessageFormatter --group {topic}
        --property print.key=true --property key.deserializer={classes}.StringDeserializer
        --property value.deserializer={classes}.LongDeserializer""".split()
    stopped = shared.tool("ottla-console-consumer", *flags)
    assert stopped.stdout == b"all\t2\n" and "offset 1" in one_sentence(stopped)
    resumed = shared.tool("ottla-console-consumer", *flags, "--skip-message-on-error", "--max-messages=2")
    assert resumed.stdout == b"to\t1\n" and b"offset 1" in resumed.stderr


def test_every_tool_finds_the_cluster_by_a_file_or_a_variable(shared, topic, tmp_path):
    personal = tmp_path / "ottla" / "client.properties"
    personal.parent.mkdir()
    personal.write_text(f"bootstrap.servers={shared.bootstrap}\nsecurity.protocol=PLAINTEXT\nlinger.ms=1\n")
    for variables in ({"XDG_CONFIG_HOME": str(tmp_path)}, {"OTTLA_BOOTSTRAP_SERVER": shared.bootstrap}):
        assert run("ottla-console-producer", "--topic", topic, stdin=b"x", variables=variables).stderr == b""
        assert run("ottla-console-consumer", "--topic", topic, "--last=1", "--until-end", variables=variables).stdout
        assert topic.encode() in run("ottla-admin", "topic", "list", variables=variables).stdout
    listed = run("ottla-admin", "topics", "--list", "--command-config", personal)
    assert listed.returncode == 0 and b"linger.ms" in listed.stderr and b"no effect" in listed.stderr
    personal.write_text("bootstrap.server=somewhere:1\n")
    assert "did you mean bootstrap.servers?" in one_sentence(produce(shared, topic, b"", "--producer.config", personal))


def test_colour_and_progress_appear_only_on_a_terminal(shared, topic, tmp_path):
    (tmp_path / "lines").write_bytes(b"line\n" * 1000)

    def on_a_terminal(*flags):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 100))
        command = [BIN / "ottla-console-producer", "--bootstrap-server", shared.bootstrap, "--topic", topic, *flags]
        subprocess.run(command, stderr=theirs, env={**ENVIRONMENT, "TERM": "xterm", "NO_COLOR": ""}, timeout=60)
        shown = os.read(ours, 1 << 16)
        os.close(ours), os.close(theirs)
        return shown

    shown = on_a_terminal("--file", tmp_path / "lines")
    assert b"KiB" in shown and b"lines written: 1000" in shown
    assert on_a_terminal("--file", tmp_path / "missing").startswith(b"\x1b[1;31merror:")
    assert produce(shared, topic, b"", "--file", tmp_path / "lines").stderr == b""
    assert "cannot read" in one_sentence(produce(shared, topic, b"", "--file", tmp_path / "missing"))


def test_a_long_linger_does_not_hold_up_a_long_input(shared, topic):
    """No batch fills before the tool has read as far ahead as it may."""
    lines = b"".join(b"%d,v\n" % number for number in range(120_000))
    assert produce(shared, shared.create(topic, 12), lines, "--key-separator=,", "--timeout=80000").returncode == 0
    assert consume(shared, topic, "--earliest") == b"v\n" * 120_000
