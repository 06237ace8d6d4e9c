"""Each finding is caused here or, where another test has its cause at hand, there: `git grep findings`."""

import re
import shlex
import threading
import time

from confluent_kafka import Producer

from cluster import free_port, until
from load import QUIET, committed, write_all
from members import SETTINGS, Member, settle


def mend(cluster, advice):
    """Runs the command that the advice gives."""
    cluster.admin(*shlex.split(re.search(r"`ottla-admin (.*?)`", advice)[1]))


def test_risky_settings_and_thin_partitions(new_cluster, topic):
    cluster = new_cluster(3, {"balance.enable": "false"}).start()
    assert cluster.tool("ottla-admin", "doctor", "--window=0").stdout == b"Nothing is wrong.\n"
    risks = [({"unclean.leader.election.enable": "true"}, 3), ({"min.insync.replicas": 1}, 3), ({}, 1)]
    for number, (settings, replicas) in enumerate(risks):
        cluster.create(f"{topic}-{number}", 3, settings, replicas)
        assert cluster.findings("--ignore=risky_setting") == {}
        mend(cluster, cluster.findings()["risky_setting"])
        assert cluster.findings() == {}

    cluster[2].stop()
    found = cluster.findings()
    assert set(found) == {"node_down", "thin"} and "3 partitions with a copy out of sync, on node 2" in found["thin"]


def test_growing_lag_a_hot_partition_and_a_rebalance_storm(new_cluster, topic):
    cluster = new_cluster(1, SETTINGS).start()
    cluster.create(topic, 3, {"retention.ms": -1})
    write_all(cluster.bootstrap, topic, [{"value": b"v", "partition": 0, "timestamp": 1000}])
    committed(cluster.bootstrap, "it's idle", topic, 0)
    assert cluster.findings() == {}

    producer, stopping = Producer({"bootstrap.servers": cluster.bootstrap, **QUIET}), threading.Event()

    def write():
        while not stopping.wait(0.01):
            for _ in range(200):
                producer.produce(topic, b"v", partition=0)
            producer.flush(30)

    threading.Thread(target=write, daemon=True).start()
    try:
        found = cluster.findings(window="2s")
        assert f"{topic}-0 takes 100%" in found["hot_partition"] and "and that grows" in found["lag"]
        assert "lag" not in cluster.findings(f"--max-lag={2 * int(time.time())}")
        mend(cluster, found["lag"])
        assert "lag" not in cluster.findings()
    finally:
        stopping.set()

    for _ in range(5):
        member = Member(cluster.bootstrap, "restless", topic, "range", {"auto.offset.reset": "latest"})
        settle([member], [3])
        member.close()
    assert "Group restless has rebalanced" in cluster.findings()["rebalance_storm"]


def test_an_advertised_address_that_does_not_work(new_cluster):
    cluster, wrong = new_cluster(1), f"127.0.0.1:{free_port()}"
    cluster[1].arguments += ["--advertise", wrong]
    cluster[1].start()
    until(cluster[1].is_ready, "the node to be ready")
    said = cluster.findings()["unreachable"]
    assert wrong in said and "--advertise" in said
