"""A node whose disk hangs, while its heartbeats go on, steps aside and later comes back."""

import subprocess
import sys
import time

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from cluster import ROOT, until
from load import QUIET, Load

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD")


@pytest.mark.parametrize("role", ["leader", "follower", "leader of the controllers"])
def test_writes_go_on_without_the_node(new_cluster, tmp_path, topic, role):
    library = tmp_path / "hang_disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/hang_disk.c", "-ldl"], check=True)
    # So long that only the watch on the disk can explain a recovery.
    cluster = new_cluster(3, {"replica.lag.time.max.ms": 600_000})
    for node in cluster.brokers:
        node.launcher = ["env", f"LD_PRELOAD={library}", f"HANG_WHILE={tmp_path}/hang{node.id}"]
    controller = cluster.start().controller()
    sound, hung = cluster[controller.id % 3 + 1], cluster[(controller.id + 1) % 3 + 1]
    hung = controller if role == "leader of the controllers" else hung
    first = sound if role == "follower" else hung
    order = [node.id for node in sorted(cluster.brokers, key=lambda node: node is not first)]
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap, **QUIET})
    admin.create_topics([NewTopic(topic, 1, replica_assignment=[order])])[topic].result()

    # With librdkafka's own interval, so that it must be told of the change.
    with Load(cluster.bootstrap, topic, 1, {"topic.metadata.refresh.interval.ms": 300_000}) as load:
        assert cluster.leader(topic) is first
        flag, began = tmp_path / f"hang{hung.id}", time.monotonic()
        flag.touch()
        load.await_progress()
        print(f"acks=all went on after {time.monotonic() - began:.1f} s")
        (partition,) = cluster.partitions(topic, through=sound)
        assert partition["leader"] != hung.id and hung.id not in partition["in_sync"]
        assert cluster.admin("cluster", "describe", through=sound)["quorum"]["leader"] != hung.id
        assert not hung.is_ready() and "disk.timeout.ms" in hung.log.read_text()
        flag.unlink()
        until(hung.is_ready, "the node to come back")
        cluster.await_in_sync(topic)
    cluster.await_identical_replicas(topic)
