"""Measurements, not tests: cargo build --release && PROFILE=release tests/run tests/bench_groups.py -s"""

import itertools
import statistics
import subprocess
import time
from pathlib import Path

from cluster import BIN, until
from load import Load
from members import Member, settle
from wire import Connection, array, pack, string


def commit(connection, group, topic, partitions):
    offsets = array(pack("iq", index, 1) + string("") for index in range(partitions))
    body = string(group) + pack("i", -1) + string("") + pack("q", -1) + array([string(topic) + offsets])
    return connection.call(8, 2, body).content[-2:] == b"\0\0"


def test_a_member_joins_twenty(new_cluster, topic):
    cluster = new_cluster(3, {"group.consumer.heartbeat.interval.ms": 500}).start()
    cluster.create(topic, 42)
    members = [Member(cluster.bootstrap, "g", topic, "kip848", {"auto.offset.reset": "latest"}) for _ in range(20)]
    settle(members, [2] * 18 + [3] * 2)

    def longest_gaps(seconds):
        arrivals, deadline = {}, time.monotonic() + seconds
        while time.monotonic() < deadline:
            for member in members:
                for partition in {record.partition() for record in member.consumer.consume(10000, 0)}:
                    arrivals.setdefault(partition, []).append(time.monotonic())
            time.sleep(0.005)
        return {key: max(b - a for a, b in itertools.pairwise(times)) for key, times in arrivals.items()}

    with Load(cluster.bootstrap, topic, 42):
        longest_gaps(2)
        at_rest, before = longest_gaps(4), [len(member.revoked) for member in members]
        members.append(Member(cluster.bootstrap, "g", topic, "kip848"))
        joining = longest_gaps(4)
    moved = {partition for _, partition in members[-1].owned}
    assert len(moved) == 2 == sum(len(member.revoked) for member in members) - sum(before)
    gave = {key for m, count in zip(members, before, strict=False) if len(m.revoked) > count for _, key in m.owned}
    untouched = max(gap for key, gap in joining.items() if key not in moved | gave)
    print(f"\nlongest gap with no join: {max(at_rest.values()):.3f} s; at members that gave nothing: {untouched:.3f} s")
    print(f"on the other partitions of members that gave one up: {max(joining[key] for key in gave):.3f} s")

    for member in members:
        member.close()


def test_commits_and_takeover_with_a_thousand_groups(new_cluster, topic):
    cluster = new_cluster(3, {"offsets.topic.num.partitions": 1}).start()
    cluster.admin("group", "reset-offsets", "g0", "--topic", cluster.create(topic, 100), "--to-earliest", "--execute")
    coordinator = cluster.leader("__consumer_offsets")
    connection = Connection(coordinator)

    def median_commit_us():
        def once():
            began = time.perf_counter()
            assert commit(connection, "g0", topic, 1)
            return time.perf_counter() - began

        return statistics.median(once() for _ in range(3000)) * 1e6

    alone = median_commit_us()
    assert all(commit(connection, f"g{number}", topic, 100) for number in range(1000))
    print(f"\na commit: {alone:.0f} us with one group, {median_commit_us():.0f} us with 1,000")

    others = itertools.cycle([Connection(node) for node in cluster.followers("__consumer_offsets")])
    began = time.perf_counter()
    coordinator.kill()
    while not commit(next(others), "g999", topic, 1):
        time.sleep(0.002)
    print(f"from the kill to the next commit, with 100,000 offsets: {time.perf_counter() - began:.2f} s")


def test_compacting_ten_million_keys(new_cluster, topic):
    cluster = new_cluster(1, {"log.cleaner.backoff.ms": 100}).start()
    cluster.create(topic, settings={"segment.bytes": 64 << 20})
    command = [
        BIN / "ottla-console-producer",
        "--topic",
        topic,
        "--key-separator",
        ",",
        "--bootstrap-server",
        cluster.bootstrap,
    ]
    for _ in range(2):
        subprocess.run(command, input=b"".join(b"%d,v\n" % key for key in range(10_000_000)), check=True)

    whole, began = cluster[1].size(topic), time.perf_counter()
    settings = ["cleanup.policy=compact", "max.compaction.lag.ms=1000"]
    cluster.admin("topic", "alter", topic, *(f"--config={each}" for each in settings))
    until(lambda: cluster[1].size(topic) < whole * 0.501, "the first copies to go", 150)
    peak = next(
        line for line in Path(f"/proc/{cluster[1].process.pid}/status").read_text().splitlines() if "VmHWM" in line
    )
    print(f"\n20 million records in {time.perf_counter() - began:.0f} s; peak memory {int(peak.split()[1]) >> 10} MiB")
