"""Past each limit comes a quick refusal, and clients that misbehave do no harm to one that does not."""

import contextlib
import gzip
import itertools
import os
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cluster import until
from load import Load, read_all, write_all
from transactor import Transactor
from wire import Connection, array, batch, pack, string

MEMORY_CAP = 512 << 20
MESSAGE_TOO_LARGE, POLICY_VIOLATION, STORAGE_ERROR, GROUP_MAX_SIZE_REACHED = 10, 44, 56, 81


def is_served(connection):
    try:
        return connection.call(18, 0, b"").read("h") == 0
    except ConnectionError:
        return False


@contextlib.contextmanager
def connections(node, count):
    made = [Connection(node) for _ in range(count)]
    try:
        yield made
    finally:
        for connection in made:
            connection.socket.close()


def offer(connection, content):
    """Sends as much as the node will take without making the sender wait."""
    connection.socket.setblocking(False)
    with contextlib.suppress(BlockingIOError, ConnectionError):
        connection.socket.sendall(content)


def commit(connection, group, topic):
    offsets = array([string(topic) + array([pack("iq", 0, 1) + string("")])])
    reader = connection.call(8, 2, string(group) + pack("i", -1) + string("") + pack("q", -1) + offsets)
    return reader.read("i"), reader.string(), reader.read("iih")[-1]


@pytest.fixture
def memory_cap():
    """A command that runs another under the cap. With no cgroup to be had, the test's check of the peak must do."""
    for parent, setting in [("/sys/fs/cgroup/memory", "memory.limit_in_bytes"), ("/sys/fs/cgroup", "memory.max")]:
        group = Path(parent) / f"ottla-test-{os.getpid()}"
        if (Path(parent) / "cgroup.procs").exists() and os.access(parent, os.W_OK):
            group.mkdir()
            try:
                if (group / setting).exists():
                    (group / setting).write_text(str(MEMORY_CAP))
                    yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
                    return
            finally:
                group.rmdir()
    yield []


def idle_connections(node, _):
    with connections(node, 10_000) as idle:
        assert is_served(idle[-1])
        yield


def half_sent_small_requests(node, _):
    with connections(node, 5000) as stalled:
        for connection in stalled:
            offer(connection, pack("i", 64_000) + bytes(60_000))
        yield


def half_sent_large_requests(node, topic):
    with connections(node, 200) as stalled:
        for connection in stalled:
            offer(connection, pack("i", 100_000_000) + bytes(2 << 20))
        assert Connection(node).produce(topic, batch([bytes(900_000)]))[0] == 0
        yield


def requests_that_are_only_begun(node, topic):
    with connections(node, 1000) as stalled:
        for connection, size in zip(stalled, itertools.cycle([1 << 20, 4 << 20])):
            offer(connection, pack("i", size) + bytes(40_000))
        assert Connection(node).produce(topic, batch([bytes(900_000)]))[0] == 0
        yield


def readers_that_never_read(node, topic):
    with connections(node, 500) as deaf:
        for connection in deaf:
            connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            for _ in range(20):
                connection.send_fetch(topic, {0: 0})
        yield


def inflating_batches(node, topic):
    bomb = batch([bytes(200 << 20)], attributes=1, compress=gzip.compress)
    with connections(node, 8) as senders:
        for connection in senders:
            connection.send_produce(topic, bomb)
        yield
        assert {connection.produced() for connection in senders} == {(MESSAGE_TOO_LARGE, -1)}


def huge_requests(node, topic):
    def refused(body):
        connection = Connection(node)
        connection.send(3, 1, body)
        return connection.is_closed()

    bodies = [pack("i", 2**31 - 1), pack("i", 40_000_000) + bytes(80_000_000), pack("i", 600_000) + bytes(1_200_000)]
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(refused, bodies * 2))
    for start in [pack("i", 2**31 - 1), pack("i", -1), b"GET / HTTP/1.1\r\n\r\n", pack("i", 8) + b"\xff" * 8]:
        (connection := Connection(node)).socket.sendall(start)
        assert connection.is_closed()
    yield


def large_responses_that_are_never_read(node, _):
    names = array(string(f"{number:0200}") for number in range(20_000))
    with connections(node, 100) as deaf:
        for connection in deaf:
            connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.send(3, 4, names + b"\0")
        yield


@pytest.mark.timeout(600)
def test_a_node_survives_bad_clients_under_a_memory_cap(memory_cap, new_cluster, topic):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files < 16_384 or not Path("/proc/self/status").exists():
        pytest.skip("it needs Linux, and a limit of 16,384 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cluster = new_cluster(1)
    node = cluster[1]
    node.launcher = memory_cap
    cluster.start().create(topic)
    write_all(cluster.bootstrap, cluster.create("abused"), [{"value": bytes(10_000)}] * 200)
    abuses = [
        idle_connections,
        half_sent_small_requests,
        half_sent_large_requests,
        requests_that_are_only_begun,
        readers_that_never_read,
        inflating_batches,
        huge_requests,
        large_responses_that_are_never_read,
    ]
    with Load(cluster.bootstrap, topic, 1) as load:
        for abuse in abuses:
            with contextlib.contextmanager(abuse)(node, "abused"):
                load.await_progress()
                assert is_served(Connection(node))
            status = dict(line.split(":") for line in Path(f"/proc/{node.process.pid}/status").read_text().splitlines())
            peak = int(status["VmHWM"].split()[0]) << 10
            print(f"{abuse.__name__}: a peak of {peak >> 20} MiB so far")
            assert peak < MEMORY_CAP


def test_running_out_of_descriptors_stops_nothing(new_cluster, topic):
    cluster = new_cluster(1)
    node = cluster[1]
    node.launcher = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]
    cluster.start().create(topic)
    cluster.create("wide", 300)
    with Load(cluster.bootstrap, topic, 1) as load:
        early = Connection(node)
        with connections(node, 400) as crowd:
            assert not is_served(crowd[-1])
            errors = [early.produce("wide", batch([b"v"]), partition=index)[0] for index in range(300)]
            assert set(errors) == {0, STORAGE_ERROR}
            load.await_progress()
        again = [{"value": b"v", "partition": index} for index, error in enumerate(errors) if error]
        write_all(cluster.bootstrap, "wide", again, {"enable.idempotence": True})
    assert "limit on open files" in node.log.read_text()
    assert len(read_all(cluster.bootstrap, "wide", 300)) == 300


def test_connections_are_limited_and_idle_ones_are_closed(new_cluster):
    cluster = new_cluster(1, {"max.connections": 20, "connections.max.idle.ms": 3000}).start()
    with connections(cluster[1], 21) as made:
        assert not is_served(made[-1]) and is_served(made[0])
        assert made[0].is_closed()
        until(lambda: is_served(Connection(cluster[1])), "a free place")


@pytest.mark.parametrize(("life_ms", "error"), [(86_400_000, POLICY_VIOLATION), (1, 0)])
def test_idle_producers_make_room_before_a_new_one_is_refused(new_cluster, topic, life_ms, error):
    settings = {"producer.id.max.count": 2, "producer.id.expiration.ms": life_ms}
    cluster = new_cluster(1, {**settings, "log.retention.check.interval.ms": 86_400_000}).start()
    connection = Connection(cluster[1])
    ids = [connection.new_producer_id() for _ in range(3)]
    cluster.create(topic)
    assert [connection.produce(topic, batch([b"v"], producer=(each, 0, 0)))[0] for each in ids[:2]] == [0, 0]
    assert cluster.partitions(topic)[0]["end_offset"] == 2
    assert connection.produce(topic, batch([b"v"], producer=(ids[2], 0, 0)))[0] == error
    assert connection.produce(topic, batch([b"v"], producer=(ids[0], 0, 1)))[0] == 0


def test_groups_and_transactional_ids_are_limited(new_cluster, topic):
    settings = {"group.max.count": 1, "transactional.id.max.count": 1}
    partitions = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    cluster = new_cluster(1, settings | partitions).start()
    cluster.create(topic)
    connection = Connection(cluster[1])
    until(lambda: connection.call(10, 0, string("first")).read("h") == 0, "a coordinator")
    errors = [commit(connection, group, topic)[-1] for group in ("first", "second", "first")]
    assert errors == [0, GROUP_MAX_SIZE_REACHED, 0]
    cluster.admin("group", "delete", "first")
    assert commit(connection, "second", topic)[-1] == 0

    first = Transactor(cluster, "first", topic, v2=False)
    assert connection.call(22, 1, string("second") + pack("i", 60000)).read("ih")[1] == POLICY_VIOLATION
    assert first.init()
