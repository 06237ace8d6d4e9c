"""Starting a node: Kafka's own configuration files, and plain errors."""

import os
import socket

import pytest
from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from cluster import free_port, one_sentence, run, until
from load import read_all, write_all
from wire import Connection, array, batch, headers, string

# The settings that the files shipped with Kafka contain, in each of its two kinds.
BOTH_KINDS = """
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs={folder}
num.partitions=2
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=24
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
"""
ZOOKEEPER_KIND = """
broker.id=0
listeners=PLAINTEXT://{address}
zookeeper.connect=localhost:2181
zookeeper.connection.timeout.ms=18000
group.initial.rebalance.delay.ms=0
rpc.listener={rpc}
"""
KRAFT_KIND = """
process.roles=broker,controller
node.id=0
controller.quorum.bootstrap.servers={rpc}
listeners=PLAINTEXT://{address},CONTROLLER://{rpc}
advertised.listeners=PLAINTEXT://{address},CONTROLLER://{rpc}
inter.broker.listener.name=PLAINTEXT
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
share.coordinator.state.topic.replication.factor=1
"""
OURS = """
broker.rack=attic
message.max.bytes=2000
auto.create.topics.enable=false
compression.type=lz4
replica.lag.time.max.ms=30000
log.message.timestamp.type=LogAppendTime
"""


@pytest.mark.parametrize("kind", [ZOOKEEPER_KIND, KRAFT_KIND], ids=["zookeeper", "kraft"])
def test_each_line_of_a_stock_file_is_honoured_or_explained(new_cluster, tmp_path, topic, kind):
    cluster, file = new_cluster(1), tmp_path / "server.properties"
    node = cluster[1]
    text = (BOTH_KINDS + kind + OURS).format(folder=node.folder, address=node.address, rpc=node.rpc)
    file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    node.arguments = ["--config", file, "--http-listen", node.http]
    cluster.start()

    assert "num.io.threads has no effect" in node.log.read_text()
    assert ("zookeeper.connect has no effect" in node.log.read_text()) == (kind == ZOOKEEPER_KIND)
    (broker,) = cluster.admin("cluster", "describe")["brokers"]
    assert (broker["id"], broker["rack"]) == (0, "attic")
    Connection(node).call(3, 1, array([string(topic)]))
    assert cluster.admin("topic", "create", topic)["partition_count"] == 2
    assert cluster.admin("topic", "describe", topic)["effective_config"]["retention.ms"] == "86400000"
    assert [Connection(node).produce(topic, batch([bytes(size)]))[0] for size in (3000, 1000)] == [10, 0]
    assert headers(node.stored(topic))[0].codec == 3
    assert read_all(node.address, topic, 1)[0].timestamp()[0] == TIMESTAMP_LOG_APPEND_TIME


def test_a_client_is_told_the_addresses_of_its_own_listener(new_cluster):
    cluster, port = new_cluster(1), free_port()
    cluster[1].arguments += ["--listen", f"OUTSIDE://127.0.0.1:{port}", "--advertise", f"OUTSIDE://localhost:{port}"]
    assert cluster.start().admin("cluster", "describe")["brokers"][0]["address"] == cluster[1].address
    outside = run("ottla-admin", "cluster", "describe", "--bootstrap-server", f"127.0.0.1:{port}")
    assert f"localhost:{port}" in outside.stdout.decode()


def test_nodes_start_in_any_order_and_a_new_cluster_waits_for_all(new_cluster):
    cluster = new_cluster(3)
    cluster[3].start()
    cluster[1].start()
    until(lambda: "waiting for 2@" in cluster[1].log.read_text(), "the node to say what it waits for")
    assert not cluster[1].is_ready()
    cluster.start()


@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_one_node_keeps_its_records_and_cuts_a_torn_tail(new_cluster, topic, stop):
    cluster = new_cluster(1).start()
    write_all(cluster.bootstrap, cluster.create(topic), [{"value": b"whole"}])
    getattr(cluster[1], stop)()
    with next(cluster[1].folder.glob(f"{topic}-0/*.log")).open("ab") as segment:
        segment.write(batch([b"torn"])[:-3])
    write_all(cluster.start().bootstrap, topic, [{"value": b"next"}])
    assert [record.value() for record in read_all(cluster.bootstrap, topic, 1)] == [b"whole", b"next"]


def test_the_only_copy_says_where_it_is_damaged_and_is_left_alone(new_cluster, topic):
    cluster = new_cluster(1).start()
    write_all(cluster.bootstrap, cluster.create(topic), [{"value": b"whole"}])
    cluster[1].stop()
    segment = next(cluster[1].folder.glob(f"{topic}-0/*.log"))
    os.truncate(segment, 70)
    cluster.start()
    until(lambda: "no other replica can lead" in cluster[1].log.read_text(), "the report")
    assert f"{segment} is damaged at byte 70" in cluster[1].log.read_text()
    assert Connection(cluster[1]).produce(topic, batch([b"v"])) == (56, -1) and segment.stat().st_size == 70


@pytest.mark.parametrize("port", ["address", "rpc", "http"])
def test_a_taken_port(new_cluster, port):
    node = new_cluster(1)[1]
    address = getattr(node, port)
    with socket.create_server(("127.0.0.1", int(address.split(":")[1]))):
        assert f"{address} is already in use" in one_sentence(run("ottla", *node.arguments))


def test_a_locked_or_foreign_folder(new_cluster, tmp_path):
    ours, other = new_cluster(1).start(), new_cluster(3).start()
    spare = new_cluster(1)[1]

    def refusal(*flags):
        return one_sentence(run("ottla", *spare.flags()[4:], *flags))

    assert "in use by another process" in refusal("--data-dir", ours[1].folder)
    assert "is not Ottla's" in refusal("--data-dir", tmp_path)
    ours[1].stop()
    assert "belongs to node 1" in refusal("--data-dir", ours[1].folder, "--node-id", 2)

    other[1].stop()
    other[1].wipe()
    ours[1].folder.rename(other[1].folder)
    refused = run("ottla", *other[1].arguments)
    assert "voters" in one_sentence(refused) and b"leads the controllers" not in refused.stderr


def test_more_voters_for_a_cluster_of_one_give_a_warning(new_cluster):
    cluster, warning = new_cluster(1).start(), "does not wait for the others of --voters"
    node = cluster[1]
    node.stop()
    cluster.start()
    node.stop()
    assert warning not in node.log.read_text()
    absent = [f"{number}@127.0.0.1:{free_port()}" for number in (2, 3)]
    node.arguments = [*node.flags(), "--voters", ",".join([f"1@{node.rpc}", *absent])]
    cluster.start()
    assert warning in node.log.read_text()


def test_a_broker_with_another_clusters_folder(new_cluster):
    first, second = new_cluster(1, controllers=1).start(), new_cluster(1, controllers=1).start()
    first[1].stop()
    second[1].stop()
    second[1].wipe()
    first[1].folder.rename(second[1].folder)
    assert "belongs to cluster" in one_sentence(run("ottla-broker", *second[1].arguments))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--set", "num.partition=3"], "did you mean num.partitions?"),
        (["--set", "num.partitions=many"], "must be a whole number"),
        (["--voters", "localhost:9093"], "ID@HOST:PORT"),
        (["--listen", "9092"], "such as 127.0.0.1:9092"),
        (["--config", "absent.properties"], "cannot read absent.properties"),
    ],
)
def test_a_wrong_setting(tmp_path, flags, expected):
    assert expected in one_sentence(run("ottla", "--data-dir", tmp_path / "data", *flags))
    assert not (tmp_path / "data").exists()
