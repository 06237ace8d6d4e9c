"""The Rust client beside librdkafka and through faults, by way of its examples and the console consumer."""

import contextlib
import signal
import subprocess

import pytest

from cluster import BIN, ENVIRONMENT, one_sentence, until
from load import read_all, write_all
from members import Member, poll_until, settle


@contextlib.contextmanager
def running(output, program, *arguments):
    """Its standard error goes to a file beside the output."""
    with output.open("ab") as out, output.with_suffix(".err").open("ab") as errors:
        command = [BIN / program, *map(str, arguments)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=errors, env=ENVIRONMENT)
    with process:
        try:
            yield process
        finally:
            process.kill()


def lines(path):
    return path.read_bytes().splitlines()


SAME_KIND = {
    "range": ["partition.assignment.strategy=range", "heartbeat.interval.ms=200"],
    "roundrobin": ["partition.assignment.strategy=roundrobin", "heartbeat.interval.ms=200"],
    "cooperative": ["partition.assignment.strategy=cooperative-sticky", "heartbeat.interval.ms=200"],
    "kip848": ["group.protocol=consumer"],
}


@pytest.mark.parametrize("kind", SAME_KIND)
def test_it_shares_a_group_with_librdkafka_whichever_leads(shared, topic, tmp_path, kind):
    flags = ["--bootstrap-server", shared.bootstrap, "--topic", shared.create(topic, 4), "--group", topic, "--earliest"]
    flags += [f"--consumer-property={setting}" for setting in SAME_KIND[kind]]
    printed, members, written = tmp_path / "printed", [], []

    def write_and_read():
        batch = [b"%d" % (len(written) + index) for index in range(4)]
        written.extend(batch)
        write_all(shared.bootstrap, topic, [{"value": value, "partition": int(value) % 4} for value in batch])
        poll_until(members, lambda: len(read()) >= len(written), "the records")

    def read():
        return lines(printed) + [value for member in members for value in member.values()]

    with running(printed, "ottla-console-consumer", *flags) as leader:
        write_and_read()
        members.append(Member(shared.bootstrap, topic, topic, kind))
        settle(members, [2])
        write_and_read()
        leader.send_signal(signal.SIGINT)
        settle(members, [4])
        assert leader.wait(10) == 0
    with running(printed, "ottla-console-consumer", *flags):
        settle(members, [2])
        write_and_read()
    assert (sorted(read()), len(lines(printed))) == (sorted(written), 8)
    assert printed.with_suffix(".err").read_text() == ""
    members[0].close()


@pytest.mark.parametrize("kind", ["cooperative", "kip848"])
def test_both_ends_keep_order_with_no_duplicates_as_each_node_dies_in_turn(new_cluster, tmp_path, topic, kind):
    cluster, printed = new_cluster(3, {"offsets.topic.num.partitions": 1}).start(), tmp_path / "printed"
    flags = ["--bootstrap-server", cluster.bootstrap, "--topic", cluster.create(topic, 3), "--key-separator", ","]
    reading = ["--group=g", "--earliest", *(f"--consumer-property={setting}" for setting in SAME_KIND[kind])]
    written = []
    with (
        running(printed, "ottla-console-consumer", *flags, *reading) as consumer,
        running(tmp_path / "producer", "ottla-console-producer", *flags, "--batch-size=200") as producer,
    ):
        for node in cluster.brokers:
            more = [b"%d,%d" % (number % 10, len(written) + number) for number in range(20_000)]
            producer.stdin.write(b"\n".join(more) + b"\n")
            until(lambda: len(lines(printed)) > len(written), "some of the new records")
            written.extend(more)
            node.kill()
            cluster.start().await_in_sync(topic)
            cluster.await_in_sync("__consumer_offsets")
        producer.stdin.close()
        assert producer.wait(60) == 0
        until(lambda: len(lines(printed)) >= len(written), "every record")
        consumer.send_signal(signal.SIGINT)
        assert consumer.wait(30) == 0
    assert sorted(lines(printed), key=lambda line: line[:1]) == sorted(written, key=lambda line: line[:1])
    assert sum(each["committed_offset"] for each in cluster.admin("group", "describe", "g")["partitions"]) == 60_000


def test_it_notices_that_what_it_read_has_been_cut(new_cluster, tmp_path, topic):
    cluster, printed = new_cluster(3, {"offsets.topic.num.partitions": 1}).start(), tmp_path / "printed"
    cluster.create(topic, replicas=2, settings={"unclean.leader.election.enable": "true", "min.insync.replicas": 1})
    flags = ["--bootstrap-server", cluster.bootstrap, "--topic", topic, "--earliest"]
    leader, (follower,) = cluster.leader(topic), cluster.followers(topic)

    def write(*values):
        for value in values:
            write_all(cluster.bootstrap, topic, [{"value": value}])

    write(b"kept")
    follower.stop()
    write(b"lost", b"lost")
    cluster.tool("ottla-console-consumer", *flags[2:], "--group=g", "--max-messages=3").check_returncode()
    with running(printed, "ottla-console-consumer", *flags) as consumer:
        until(lambda: len(lines(printed)) == 3, "the first records")
        # So that the new log has passed its position by the time that it looks again.
        consumer.send_signal(signal.SIGSTOP)
        leader.kill()
        follower.start()
        write(b"a", b"b", b"c")
        consumer.send_signal(signal.SIGCONT)
        until(lambda: b"c" in lines(printed), "the new records")
    assert lines(printed) == [b"kept", b"lost", b"lost", b"a", b"b", b"c"]
    assert "cut back to offset 1" in printed.with_suffix(".err").read_text()
    strict = ["--topic", topic, "--group=g", "--consumer-property=auto.offset.reset=none"]
    assert "up to offset 3, but has since been cut" in one_sentence(cluster.tool("ottla-console-consumer", *strict))


def test_the_examples(new_cluster, tmp_path):
    cluster = new_cluster(1).start()
    assert len(subprocess.check_output([BIN / "examples/producer", cluster.bootstrap]).splitlines()) == 3
    with running(tmp_path / "replay", "examples/replay", cluster.bootstrap):
        until(lambda: len(lines(tmp_path / "replay")) == 3, "the replay")
    with running(tmp_path / "group", "examples/group_consumer", cluster.bootstrap) as member:
        until(lambda: lines(tmp_path / "group")[2:] == [b"driver 7 is at [48.86, 2.34]"], "the positions")
        member.communicate(b"\n", 30)
        assert member.returncode == 0
    assert cluster.admin("group", "describe", "dispatch")["partitions"][0]["committed_offset"] == 3

    poems = [b"line %d" % number for number in range(20_000)]
    write_all(cluster.bootstrap, "poems", [{"value": line} for line in poems])
    cluster.create("shouts")
    for _ in range(4):
        with running(tmp_path / "shouter", "examples/exactly_once", cluster.bootstrap):
            goal = min(cluster[1].size("shouts") + 40_000, 300_000)
            until(lambda goal=goal: cluster[1].size("shouts") > goal, "more shouts")
    with running(tmp_path / "shouter", "examples/exactly_once", cluster.bootstrap):
        until(lambda: len(read_all(cluster.bootstrap, "shouts", 1)) >= len(poems), "every shout")
    assert [each.value() for each in read_all(cluster.bootstrap, "shouts", 1)] == [line.upper() for line in poems]
