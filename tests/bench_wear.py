"""Churns short-lived producers, groups, connections and topics, and shows that nothing goes on growing."""

import os
import shutil
import time
from pathlib import Path

import pytest

from cluster import until
from wire import Connection, array, batch, blob, pack, string

TOTAL, ROUNDS, TOPICS_AT_ONCE = int(os.environ.get("WEAR_COUNT", 100_000)), 10, 100
SETTINGS = {
    "producer.id.expiration.ms": 2000,
    "transactional.id.expiration.ms": 2000,
    "offsets.retention.minutes": 1,
    "offsets.retention.check.interval.ms": 500,
    "offsets.topic.num.partitions": 2,
    "offsets.topic.segment.bytes": 1 << 20,
    "transaction.state.log.num.partitions": 2,
    "transaction.state.log.segment.bytes": 1 << 20,
    "log.retention.check.interval.ms": 500,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.delete.retention.ms": 1000,
}


def churn(node, numbers):
    """Each number is a connection, a topic, an idempotent producer, a transactional id and a group with an offset."""
    admin, names = Connection(node), [f"t{number}" for number in numbers]
    admin.call(19, 2, array(string(name) + pack("ihii", 1, 1, 0, 0) for name in names) + pack("ib", 30000, 0))
    for name in names:
        client = Connection(node)
        records = batch([b"v"], producer=(client.new_producer_id(), 0, 0))
        assert [client.produce(topic, records)[0] for topic in (name, "lasting")] == [0, 0]
        assert client.call(22, 1, string(name) + pack("i", 60000)).read("ih")[1] == 0
        protocols = string("wear") + array([string("any") + blob(b"")])
        joined = client.call(11, 2, string(name) + pack("ii", 10000, 10000) + string("") + protocols)
        (_, error, generation), _, _, member = joined.read("ihi"), joined.string(), joined.string(), joined.string()
        identity = string(name) + pack("i", generation) + string(member)
        assert error == 0 and client.call(14, 1, identity + array([])).read("ih")[1] == 0
        client.call(8, 2, identity + pack("q", -1) + array([string(name) + array([pack("iq", 0, 1) + string("")])]))
        client.call(13, 1, string(name) + string(member))
        client.socket.close()
    deleted = admin.call(20, 1, array(map(string, names)) + pack("i", 30000))
    assert deleted.read("i") == 0 and not any(deleted.array(lambda: (deleted.string(), deleted.read("h"))[1]))
    admin.socket.close()


def kib(folder):
    return sum(path.stat().st_blocks for path in folder.rglob("*") if path.is_file()) // 2


@pytest.mark.timeout(7200)
def test_wear(new_cluster):
    """The node is never restarted, and shows memory. A copy of its folder shows how long a restart takes."""
    cluster = new_cluster(1, SETTINGS).start()
    node, rows = cluster[1], []
    cluster.create("lasting", settings={"retention.ms": 1000, "segment.ms": 1000})
    for kind in (b"\0", b"\1"):
        until(lambda kind=kind: Connection(node).call(10, 1, string("any") + kind).read("ih")[1] == 0, "a coordinator")
    print("\nchurned  memory KiB  descriptors  sled KiB  folder KiB  restart ms")
    for start in range(0, TOTAL, TOTAL // ROUNDS):
        for first in range(start, start + TOTAL // ROUNDS, TOPICS_AT_ONCE):
            churn(node, range(first, first + TOPICS_AT_ONCE))
        until(lambda: not list(node.folder.glob("deleted/*")), "the deleted topics to go", 120)
        process = Path(f"/proc/{node.process.pid}")
        memory = int((process / "status").read_text().split("RssAnon:")[1].split()[0])
        descriptors = len(list((process / "fd").iterdir()))
        node.pause()
        twin = new_cluster(1, SETTINGS)
        shutil.copytree(node.folder, twin[1].folder)
        sizes = kib(node.folder / "controller"), kib(node.folder)
        began = time.monotonic()
        twin.start()
        rows.append((memory, descriptors, *sizes, round((time.monotonic() - began) * 1000)))
        twin[1].kill()
        twin[1].wipe()
        node.resume()
        print(f"{start + TOTAL // ROUNDS:7}", *(f"{value:11}" for value in rows[-1]), flush=True)
    for column, slack in enumerate([8000, 20, 4000, 8000, 300]):
        earlier, later = (max(row[column] for row in half) for half in (rows[: ROUNDS // 2], rows[ROUNDS // 2 :]))
        assert later <= earlier * 1.2 + slack, f"column {column + 2} goes on growing"
