"""What clients rely on but cannot be made to show, and what no client should send."""

import gzip
import random
import select
import socket

import pytest
import zstandard

from cluster import until
from wire import Connection, array, batch, blob, headers, pack, string


@pytest.fixture
def leader(shared, topic):
    return Connection(shared.leader(shared.create(topic)))


def api_versions(connection):
    reader = connection.call(18, 0, b"")
    assert reader.read("h") == 0
    return {key: (least, most) for key, least, most in reader.array(lambda: reader.read("hhh"))}


def is_answered(connection):
    return bool(select.select([connection.socket], [], [], 0.3)[0])


def test_a_too_new_api_versions_is_answered_in_v0_on_a_connection_that_stays(shared):
    connection = Connection(shared[1])
    assert connection.call(18, 99, b"\0").read("hihhh") == (35, 1, 18, 0, 4)
    assert api_versions(connection)[0] == (0, 13)


def test_old_metadata_lists_everything_for_no_topics_and_creates_without_being_asked(shared, topic):
    connection = Connection(shared[1])
    connection.call(3, 1, array([string(topic)]))
    assert topic.encode() in connection.call(3, 0, array([])).content
    assert topic.encode() not in connection.call(3, 1, array([])).content
    connection.call(3, 4, array([string(topic + "-not")]) + b"\0")
    assert b"-not" not in connection.call(3, 0, array([])).content


@pytest.mark.parametrize(
    "frame",
    [
        pack("i", 200 << 20),
        pack("i", -1),
        blob(b""),
        b"GET / HTTP/1.1\r\n\r\n",
        blob(pack("hhi", 999, 0, 7) + string("x")),
        blob(pack("hhi", 0, 2, 7) + string("x") + pack("hii", 1, 0, 0)),
        blob(pack("hhi", 3, 1, 7) + string("x") + pack("i", 2**31 - 1)),
        blob(random.Random(1).randbytes(300)),
    ],
    ids=["oversized", "negative", "empty", "http", "unknown api", "produce v2", "huge array", "noise"],
)
def test_a_bad_frame_closes_only_its_connection(shared, frame):
    good, bad = Connection(shared[1]), Connection(shared[1])
    bad.socket.sendall(frame)
    assert bad.is_closed() and api_versions(good)


def test_a_cut_frame_stores_nothing(shared, topic, leader):
    cut = Connection(shared.leader(topic))
    body = string(None) + pack("hi", 1, 1000) + array([string(topic) + array([pack("i", 0) + blob(batch([b"v"]))])])
    cut.socket.sendall(blob(pack("hhi", 0, 7, 7) + string("x") + body)[:-1])
    cut.socket.shutdown(socket.SHUT_WR)
    assert cut.is_closed() and leader.produce(topic, batch([b"v"])) == (0, 0)


def test_a_bad_batch_gets_kafkas_error_and_stores_nothing(topic, leader):
    bomb = batch([bytes(129 << 20)], attributes=4, compress=zstandard.compress)
    cases = [
        (batch([b"value"])[:-2] + b"?\0", 2),
        (batch([b"a", b"b"], count=3), 87),
        (batch([b"a", b"b"], count=1, attributes=1, compress=gzip.compress), 87),
        (batch([b"not gzip"], attributes=1), 2),
        (batch([b"control"], attributes=0x20), 87),
        (batch([b"future"], timestamp=2**62), 32),
        (batch([bytes(2 << 20)]), 10),
        (bomb, 10),
        (b"", 87),
    ]
    assert [leader.produce(topic, records) for records, _ in cases] == [(code, -1) for _, code in cases]
    assert leader.produce(topic, batch([b"v"]), acks=2) == (21, -1)
    assert leader.produce(topic, batch([b"v"]), partition=1) == (3, -1)
    assert leader.produce(topic, batch([b"v"])) == (0, 0)


def test_a_follower_refuses_and_acks_0_gets_no_response(shared, topic, leader):
    follower = Connection(shared.followers(topic)[0])
    assert follower.produce(topic, batch([b"v"])) == (6, -1)
    assert follower.fetch(topic, {0: 0}).partitions[0].error == 6
    follower.send_produce(topic, batch([b"v"]), acks=0)
    assert follower.is_closed()
    leader.send_produce(topic, batch([b"v"]), acks=0)
    assert leader.produce(topic, batch([b"v"])) == (0, 1)


def test_a_retry_gets_the_first_offset_and_a_gap_is_refused(topic, leader):
    producer_id = leader.new_producer_id()

    def send(epoch, sequence):
        return leader.produce(topic, batch([b"v"], producer=(producer_id, epoch, sequence)))

    assert [send(0, sequence) for sequence in [0, 1, 2, 3, 4, 0, 4]] == [
        (0, offset) for offset in [0, 1, 2, 3, 4, 0, 4]
    ]
    assert [send(0, 6), send(1, 5), send(1, 0), send(0, 5)] == [(45, -1), (45, -1), (0, 5), (47, -1)]


def test_a_batch_behind_a_refused_one_is_told_to_try_again_and_not_that_it_is_out_of_order(new_cluster, topic):
    cluster = new_cluster(2, controllers=1).start()
    leader = cluster.leader(cluster.create(topic, settings={"min.insync.replicas": 2}))
    (follower,), connection = cluster.followers(topic), Connection(leader)
    producer_id = connection.new_producer_id()

    def errors(*sequences):
        return [connection.produce(topic, batch([b"v"], producer=(producer_id, 0, each)))[0] for each in sequences]

    assert errors(0) == [0]
    follower.stop()
    until(lambda: cluster.partitions(topic, through=leader)[0]["in_sync"] == [leader.id], "the ISR to shrink")
    assert errors(1) == [19]
    cluster.start().await_in_sync(topic, through=leader)
    assert errors(2, 1, 3, 2, 3, 9) == [6, 0, 6, 0, 0, 45]


def test_a_fetch_gives_whole_batches_within_its_limits(topic, leader):
    records = batch([bytes(1000)] * 3)
    for _ in range(4):
        leader.produce(topic, records)

    def offsets(start, **limits):
        fetched = leader.fetch(topic, {0: start}, **limits).partitions[0]
        assert (fetched.error, fetched.end, fetched.stable) == (0, 12, 12)
        return [header.offset for header in headers(fetched.records)]

    assert offsets(4) == [3, 6, 9]
    assert offsets(4, limit=1) == offsets(4, total=1) == [3]
    assert offsets(0, limit=len(records) * 3 - 1) == [0, 3]
    assert offsets(12, wait_ms=50) == []
    assert leader.fetch(topic, {0: 13}).partitions[0].error == 1
    assert leader.fetch(topic, {0: 0}, epoch=99).partitions[0].error == 75


def test_a_waiting_fetch_is_woken_once_it_has_enough(shared, topic, leader):
    waiting = Connection(shared.leader(topic))
    waiting.send_fetch(topic, {0: 0}, wait_ms=100_000, min_bytes=1500)
    leader.produce(topic, batch([bytes(1000)]))
    assert not is_answered(waiting)
    leader.produce(topic, batch([bytes(1000)]))
    assert len(headers(waiting.fetched().partitions[0].records)) == 2


def test_a_session_mentions_only_what_changed(shared, topic):
    shared.create(topic, partitions=6)
    first, second = [each["partition"] for each in shared.partitions(topic) if each["leader"] == 1]
    connection = Connection(shared[1])
    opened = connection.fetch(topic, {first: 0, second: 0}, session=(0, 0))
    assert opened.session and set(opened.partitions) == {first, second}
    assert connection.fetch(topic, {}, session=(opened.session, 1)).partitions == {}

    connection.produce(topic, batch([b"v"]), partition=second)
    assert set(connection.fetch(topic, {}, session=(opened.session, 2)).partitions) == {second}
    connection.produce(topic, batch([b"v"]), partition=first)
    assert connection.fetch(topic, {second: 1}, session=(opened.session, 3), forget=[first]).partitions == {}
    assert connection.fetch(topic, {}, session=(opened.session, 9)).error == 71
    assert connection.fetch(topic, {}, session=(opened.session ^ 1, 1)).error == 70


def test_a_produce_that_waits_for_followers_does_not_hold_up_the_next(new_cluster, topic):
    cluster = new_cluster(3, {"broker.session.timeout.ms": 60000, "replica.lag.time.max.ms": 60000}).start()
    node, follower = cluster.leader(cluster.create(topic)), cluster.followers(topic)[0]
    connection = Connection(node)
    follower.pause()
    for _ in range(3):
        connection.send_produce(topic, batch([b"v"]))
    until(lambda: len(headers(node.stored(topic))) == 3, "all three to be appended")
    assert not is_answered(connection)
    assert Connection(node).fetch(topic, {0: 0}).partitions[0].records == b""
    follower.resume()
    assert [connection.produced() for _ in range(3)] == [(0, 0), (0, 1), (0, 2)]


def test_half_sent_frames_that_fill_the_budget_stop_neither_small_nor_large_requests(new_cluster, topic):
    cluster = new_cluster(1, {"queued.max.request.bytes": 1 << 20}).start()
    cluster.create(topic)
    declared, begun = [Connection(cluster[1]) for _ in range(50)], Connection(cluster[1])
    for connection in declared:
        connection.socket.sendall(pack("i", 100 << 20))
    begun.socket.sendall(pack("i", 2 << 20) + bytes(1000 << 10))
    assert Connection(cluster[1]).produce(topic, batch([b"v"])) == (0, 0)
    assert Connection(cluster[1]).produce(topic, batch([bytes(900_000)])) == (0, 1)
