"""The admin tool, the console producer and the console consumer."""

import subprocess

import pytest

from cluster import BIN, free_port, one_sentence, run, until


def consume(cluster, topic, count, *flags):
    result = cluster.tool(
        "ottla-console-consumer", "--topic", topic, "--from-beginning", "--max-messages", count, *flags
    )
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout.split(b"\n")[:-1]


def test_a_topics_life(shared, topic):
    def text(*arguments):
        return shared.tool("ottla-admin", *arguments).stdout.decode()

    created = text("topic", "create", topic, "--partitions", 3, "--replicas", 2, "--config", "retention.ms=5000")
    assert created == f"Created topic {topic} with 3 partitions and 2 replicas.\n"
    assert [topic, "3", "2"] in [line.split() for line in text("topic", "list").splitlines()]
    assert shared.admin("topic", "create", topic, "--if-not-exists")["created"] is False

    shared.admin(
        "topic", "alter", topic, "--partitions", 4, "--config", "flush.ms=9", "--delete-config", "retention.ms"
    )
    described = shared.admin("topic", "describe", topic)
    assert (described["partition_count"], described["config"]) == (4, {"flush.ms": "9"})
    assert "flush.ms" in text("topic", "describe", topic) and "leader" in text("cluster", "describe")

    shared.admin("topic", "delete", topic)
    assert topic not in [each["name"] for each in shared.admin("topic", "list")]


def test_mistakes_are_named(shared):
    def refusal(program, *arguments):
        return one_sentence(shared.tool(program, *arguments, stdin=b"line\n"))

    shared.create("sonnets")
    assert "did you mean sonnets?" in refusal("ottla-admin", "topic", "describe", "sonets")
    assert "did you mean sonnets?" in refusal("ottla-console-consumer", "--topic", "sonets")
    assert "already exists" in refusal("ottla-admin", "topic", "create", "sonnets")
    assert "the cluster has 3" in refusal("ottla-admin", "topic", "create", "x", "--replicas", 5)
    assert "did you mean retention.ms?" in refusal(
        "ottla-admin", "topic", "alter", "sonnets", "--config", "retension.ms=1"
    )
    assert "cannot name a topic" in refusal("ottla-console-producer", "--topic", "../x")


@pytest.mark.parametrize(
    "command",
    [
        ["ottla-admin", "topic", "list"],
        ["ottla-console-producer", "--topic", "t"],
        ["ottla-console-consumer", "--topic", "t"],
    ],
)
def test_an_unreachable_cluster(command):
    address = f"127.0.0.1:{free_port()}"
    assert f"cannot reach {address}" in one_sentence(run(*command, "--bootstrap-server", address))


def test_lines_as_people_save_them(shared, topic):
    saved = b"\xef\xbb\xbffirst\r\n\r\n\xff\x00binary\nno newline"
    shared.tool("ottla-console-producer", "--topic", topic, stdin=saved).check_returncode()
    assert consume(shared, topic, 4) == [b"first", b"", b"\xff\x00binary", b"no newline"]


def test_the_producer_fails_unless_every_line_is_acknowledged(shared, topic):
    shared.create(topic)
    too_large = one_sentence(shared.tool("ottla-console-producer", "--topic", topic, stdin=b"a\n" + b"x" * 2_000_000))
    assert "line 2" in too_large and "max.message.bytes" in too_large and "(lines written: 1)" in too_large
    no_key = one_sentence(
        shared.tool("ottla-console-producer", "--topic", topic, "--key-separator", "=", stdin=b"k=b\nc\n")
    )
    assert "line 2" in no_key
    assert consume(shared, topic, 2, "--key-separator", "=") == [b"null=a", b"k=b"]


def test_the_consumer_does_not_pass_off_a_part_as_the_whole(new_cluster, topic):
    cluster = new_cluster(3).start()
    cluster.create(topic, partitions=3, replicas=1)
    cluster[3].stop()
    assert "cannot be read" in one_sentence(
        cluster.tool("ottla-console-consumer", "--topic", topic, "--timeout-ms", 2000)
    )
    cluster[3].wipe()
    assert "held the only copy" in cluster.start()[3].log.read_text()


def test_a_closed_pipe_ends_the_consumer_quietly(shared, topic):
    shared.tool("ottla-console-producer", "--topic", topic, stdin=b"line\n" * 100_000).check_returncode()
    command = [
        BIN / "ottla-console-consumer",
        "--topic",
        topic,
        "--from-beginning",
        "--bootstrap-server",
        shared.bootstrap,
    ]
    consumer = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert consumer.stdout.readline() == b"line\n"
    consumer.stdout.close()
    assert (consumer.wait(30), consumer.stderr.read()) == (0, b"")


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_the_tools_follow_a_new_leader_and_keep_each_key_in_order(new_cluster, tmp_path, topic, fault):
    cluster = new_cluster(3).start()
    flags = ["--topic", cluster.create(topic, 3), "--key-separator", ",", "--bootstrap-server", cluster.bootstrap]
    lines, printed = [b"%d,%d\n" % (number % 10, number) for number in range(60_000)], tmp_path / "printed"
    with printed.open("wb") as output:
        consumer = subprocess.Popen(
            [BIN / "ottla-console-consumer", *flags, "--from-beginning", "--max-messages=60000"], stdout=output
        )
    producer = subprocess.Popen([BIN / "ottla-console-producer", *flags], stdin=subprocess.PIPE)
    try:
        producer.stdin.write(b"".join(lines[:30_000]))
        until(lambda: printed.stat().st_size, "the first records")
        getattr(cluster[1], fault)()
        producer.communicate(b"".join(lines[30_000:]), 60)
        assert (producer.returncode, consumer.wait(60)) == (0, 0)
    finally:
        producer.kill()
        consumer.kill()

    def by_key(lines):
        return sorted(lines, key=lambda line: line[:1])

    assert by_key(printed.read_bytes().splitlines(keepends=True)) == by_key(lines)
