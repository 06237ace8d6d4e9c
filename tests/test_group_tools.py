"""`ottla-admin group`, and the console consumer in a group."""

import json
import signal
import subprocess
import time

import pytest

from cluster import BIN, one_sentence, until
from load import write_all
from members import Member, poll_until, settle
from wire import Connection, array, blob, pack, string


@pytest.fixture
def now_ms(shared, topic):
    """Fills the topic with ten records, of which the first is 1000 s old and each next 100 s younger."""
    now = int(time.time() * 1000)
    records = [{"value": b"%d" % number, "timestamp": now - (10 - number) * 100_000} for number in range(10)]
    write_all(shared.bootstrap, shared.create(topic), records)
    return now


def test_lag_is_the_age_of_the_oldest_unread_record(shared, topic, now_ms):
    consumed = shared.tool(
        "ottla-console-consumer", "--topic", topic, "--group", topic, "--from-beginning", "--max-messages", 4
    )
    assert consumed.stdout.split() == [b"0", b"1", b"2", b"3"]
    (lag,) = shared.admin("group", "describe", topic)["partitions"]
    assert (lag["committed_offset"], lag["end_offset"], lag["lag"]) == (4, 10, 6)
    assert 600 <= lag["lag_seconds"] <= 600 + time.time() - now_ms / 1000
    assert b"behind by 6 records and 10 min" in shared.tool("ottla-admin", "group", "describe", topic).stdout

    command = [
        BIN / "ottla-admin",
        "group",
        "describe",
        topic,
        "--watch",
        "--json",
        "--bootstrap-server",
        shared.bootstrap,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        assert json.loads(watch.stdout.readline())["lag"] == 6
        assert (
            shared.tool(
                "ottla-console-consumer", "--topic", topic, "--group", topic, "--max-messages", 6
            ).stdout.split()[0]
            == b"4"
        )
        until(lambda: json.loads(watch.stdout.readline())["lag_seconds"] == 0, "the lag to go")
        watch.send_signal(signal.SIGINT)
        assert watch.wait(10) == 0


def test_each_kind_of_reset(shared, topic, now_ms):
    def reset(*flags):
        return shared.admin("group", "reset-offsets", topic, "--topic", f"{topic}:0", *flags)["partitions"][0]["to"]

    def offset():
        return shared.admin("group", "describe", topic)["partitions"][0]["committed_offset"]

    kinds = [
        (["--to-latest"], 10),
        (["--shift-by", -3], 7),
        (["--to-earliest"], 0),
        (["--to-offset", 99], 10),
        (["--to-offset", 4], 4),
        (["--to-time", now_ms - 250_000], 8),
        (["--to-time", "590s ago"], 5),
        (["--to-time", "2999-01-01T00:00:00Z"], 10),
    ]
    assert [(reset(*flags, "--execute"), offset()) for flags, _ in kinds] == [(to, to) for _, to in kinds]
    assert (reset("--to-earliest"), offset()) == (0, 10)
    shared.admin("group", "delete", topic)
    assert "there is no group" in one_sentence(shared.tool("ottla-admin", "group", "describe", topic))


def test_the_console_consumer_shares_a_group_and_leaves_on_ctrl_c(shared, topic):
    member = Member(shared.bootstrap, topic, shared.create(topic, 2), "cooperative", {"client.id": "python"})
    settle([member], [2])
    command = [
        BIN / "ottla-console-consumer",
        "--topic",
        topic,
        "--group",
        topic,
        "--from-beginning",
        "--bootstrap-server",
        shared.bootstrap,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as console:
        try:
            settle([member], [1])
            write_all(shared.bootstrap, topic, [{"value": b"line", "partition": index} for index in (0, 1)])
            poll_until([member], lambda: member.records, "its own record")
            assert console.stdout.readline() == b"line\n"
            for verb in (["delete"], ["reset-offsets", "--to-earliest", "--execute"]):
                refusal = one_sentence(shared.tool("ottla-admin", "group", *verb, topic))
                assert "(python at 127.0.0.1)" in refusal and "(ottla at 127.0.0.1)" in refusal
            console.send_signal(signal.SIGINT)
            assert console.wait(10) == 0
        finally:
            console.kill()
    assert len(shared.admin("group", "describe", topic)["members"]) == 1
    settle([member], [2])
    member.close()
    assert [each["committed_offset"] for each in shared.admin("group", "describe", topic)["partitions"]] == [1, 1]
    assert len(member.records) == 1


def test_the_console_consumer_commits_nothing_that_it_could_not_print(shared, topic, now_ms):
    command = [
        BIN / "ottla-console-consumer",
        "--topic",
        topic,
        "--group",
        topic,
        "--from-beginning",
        "--bootstrap-server",
        shared.bootstrap,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as console:
        console.stdout.close()
        assert console.wait(30) == 0
    assert len(subprocess.run([*command, "--max-messages=10"], stdout=subprocess.PIPE, timeout=30).stdout.split()) == 10


def test_each_reason_for_a_rebalance(shared, topic):
    def first_cause():
        cause = shared.admin("group", "describe", topic)["last_rebalance"]["causes"][0]
        return cause["kind"], cause["member"]["client_id"]

    def await_cause(kind, client):
        def is_listed():
            causes = shared.admin("group", "describe", topic)["last_rebalance"]["causes"]
            return (kind, client) in [(each["kind"], each["member"]["client_id"]) for each in causes]

        poll_until([anchor], is_listed, kind)

    def join_and_go_silent(session_ms, rebalance_ms):
        """It never asks for its assignment."""
        subscription = pack("h", 0) + array([string(topic)]) + pack("i", -1)
        protocols = array([string("range") + blob(subscription)])
        for node in shared.brokers:
            Connection(node).send(
                11,
                1,
                string(topic) + pack("ii", session_ms, rebalance_ms) + string("") + string("consumer") + protocols,
            )

    anchor = Member(
        shared.bootstrap, topic, shared.create(topic, 2), "range", {"client.id": "anchor", "max.poll.interval.ms": 4000}
    )
    settle([anchor], [2])
    guest = Member(shared.bootstrap, topic, topic, "range", {"client.id": "guest"})
    settle([anchor, guest], [1, 1])
    assert first_cause() == ("joined", "guest")
    guest.close()
    settle([anchor], [2])
    assert first_cause() == ("left", "guest")
    join_and_go_silent(500, 1000)
    await_cause("missed_heartbeats", "wire")
    join_and_go_silent(60_000, 1000)
    await_cause("missed_rebalance_timeout", "wire")
    settle([anchor], [2])
    anchor.consumer.subscribe([topic, shared.create(topic + "-more")])
    await_cause("changed_subscription", "anchor")

    # LeaveGroup v5 has the client's own reason, here with a character that must not reach a terminal.
    def compact(text):
        return bytes([len(text) + 1]) + text.encode()

    (member,) = shared.admin("group", "describe", topic)["members"]
    for node in shared.brokers:
        Connection(node).call(
            13, 5, b"\0" + compact(topic) + b"\2" + compact(member["id"]) + b"\0" + compact("too \x1bslow") + b"\0\0"
        )
    assert 'left: "too \\u{1b}slow"' in shared.tool("ottla-admin", "group", "describe", topic).stdout.decode()
    anchor.close()
