"""The admin APIs, through outside admin clients."""

import time

import kafka
import pytest
from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from cluster import until
from load import read_all, write_all
from wire import Connection, pack


@pytest.fixture
def admin(shared):
    return AdminClient({"bootstrap.servers": shared.bootstrap})


def result(futures):
    (future,) = futures.values()
    return future.result(30)


def error_of(futures):
    with pytest.raises(KafkaException) as raised:
        result(futures)
    return raised.value.args[0].code()


def edit(resource, name, value, operation=AlterConfigOpType.SET):
    return ConfigResource(*resource, incremental_configs=[ConfigEntry(name, value, incremental_operation=operation)])


def test_a_topic_is_created_grown_deleted_and_created_anew(shared, admin, topic):
    result(admin.create_topics([NewTopic(topic, 2, replica_assignment=[[3, 1], [2, 3]])]))
    result(admin.create_partitions([NewPartitions(topic, 4)]))
    until(lambda: all(len(shared.partitions(topic, through=node)) == 4 for node in shared.brokers), "new partitions")
    first = result(admin.describe_topics(TopicCollection([topic])))
    assert [[node.id for node in each.replicas] for each in first.partitions[:2]] == [[3, 1], [2, 3]]
    write_all(shared.bootstrap, topic, [{"value": b"old", "partition": 0}])

    result(admin.delete_topics([topic]))
    until(lambda: not any(node.find(f"**/{topic}-*") for node in shared.brokers), "the folders to go")
    shared.create(topic)
    assert str(result(admin.describe_topics(TopicCollection([topic]))).topic_id) != str(first.topic_id)
    assert read_all(shared.bootstrap, topic, 1) == []


@pytest.mark.parametrize(
    ("new", "code"),
    [
        (NewTopic("../x", 1, 1), KafkaError.TOPIC_EXCEPTION),
        (NewTopic("x" * 250, 1, 1), KafkaError.TOPIC_EXCEPTION),
        (NewTopic("x", 1, 4), KafkaError.INVALID_REPLICATION_FACTOR),
        (NewTopic("x", 1, replica_assignment=[[1, 1]]), KafkaError.INVALID_REPLICA_ASSIGNMENT),
        (NewTopic("x", 1, replica_assignment=[[9]]), KafkaError.INVALID_REPLICA_ASSIGNMENT),
        (NewTopic("x", 1, 1, config={"retention": "1"}), KafkaError.INVALID_CONFIG),
        (NewTopic("x", 1, 1, config={"flush.messages": "0"}), KafkaError.INVALID_CONFIG),
    ],
)
def test_a_bad_topic_gets_kafkas_error_and_is_not_stored(admin, new, code):
    assert error_of(admin.create_topics([new])) == code
    assert new.topic not in admin.list_topics(timeout=10).topics


def test_validating_stores_nothing_and_repeating_is_refused(shared, admin, topic):
    result(admin.create_topics([NewTopic(topic, 2)], validate_only=True))
    result(admin.create_topics([NewTopic(topic, 2)]))
    assert error_of(admin.create_topics([NewTopic(topic, 2)])) == KafkaError.TOPIC_ALREADY_EXISTS
    assert error_of(admin.create_partitions([NewPartitions(topic, 2)])) == KafkaError.INVALID_PARTITIONS
    assert error_of(admin.delete_topics([topic + "-absent"])) == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_the_longest_name_can_be_written(shared):
    write_all(shared.bootstrap, shared.create("n" * 249), [{"value": b"v"}])
    shared.admin("topic", "delete", "n" * 249)


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_settings_are_layered_and_altered_in_both_ways(new_cluster, topic):
    cluster = new_cluster(1, {"message.max.bytes": 5000}).start()
    admin, resource = AdminClient({"bootstrap.servers": cluster.bootstrap}), ("topic", cluster.create(topic))

    def described(name, resource=resource):
        entry = result(admin.describe_configs([ConfigResource(*resource)]))[name]
        return entry.value, ConfigSource(entry.source).name

    assert described("cleanup.policy") == ("delete", "DEFAULT_CONFIG")
    assert described("default.replication.factor", ("broker", "1")) == ("1", "DEFAULT_CONFIG")
    assert described("max.message.bytes") == ("5000", "STATIC_BROKER_CONFIG")
    result(admin.incremental_alter_configs([edit(("broker", "1"), "message.max.bytes", "6000")]))
    assert described("max.message.bytes") == ("6000", "DYNAMIC_BROKER_CONFIG")
    write_all(cluster.bootstrap, topic, [{"value": bytes(5500)}])
    result(admin.incremental_alter_configs([edit(resource, "max.message.bytes", "7000")]))
    assert described("max.message.bytes") == ("7000", "DYNAMIC_TOPIC_CONFIG")

    result(admin.alter_configs([ConfigResource(*resource, set_config={"retention.ms": "5"})]))
    assert (described("retention.ms")[0], described("max.message.bytes")[0]) == ("5", "6000")
    assert (
        error_of(admin.incremental_alter_configs([edit(("broker", "1"), "node.id", "2")])) == KafkaError.INVALID_CONFIG
    )


def test_offsets_are_listed_by_position_and_time(shared, admin, topic):
    base = int(time.time() * 1000) - 10000
    records = [{"value": b"v" * 500, "timestamp": base + delay} for delay in (100, 300, 900, 500)]
    write_all(shared.bootstrap, shared.create(topic), records, {"compression.type": "zstd"})

    def listed(spec):
        found = result(admin.list_offsets({TopicPartition(topic, 0): spec}))
        return found.offset, found.timestamp

    assert [listed(OffsetSpec.earliest()), listed(OffsetSpec.latest())] == [(0, -1), (4, -1)]
    assert listed(OffsetSpec.for_timestamp(base + 101)) == (1, base + 300)
    assert listed(OffsetSpec.for_timestamp(base + 901)) == (-1, -1)
    assert listed(OffsetSpec.max_timestamp()) == (2, base + 900)


def test_the_cluster_its_quorum_and_its_disks_are_described(shared, admin, topic):
    cluster = admin.describe_cluster(request_timeout=10).result()
    assert sorted(f"{node.host}:{node.port}" for node in cluster.nodes) == sorted(shared.bootstrap.split(","))
    assert cluster.cluster_id == shared.admin("cluster", "describe")["id"]

    write_all(shared.bootstrap, shared.create(topic, partitions=3), [{"value": b"v", "partition": 0}])
    python = kafka.KafkaAdminClient(bootstrap_servers=shared.bootstrap)
    (log,) = python.describe_metadata_quorum()["topics"][0]["partitions"]
    assert (log["leader_id"], len(log["current_voters"])) == (shared.controller().id, 3)

    (disk,) = python.describe_log_dirs({topic: [0]}, brokers=[1])[0]["log_dirs"]
    assert disk["topics"][0]["partitions"][0]["partition_size"] == len(shared[1].stored(topic))

    page = python.describe_topic_partitions([topic], response_partition_limit=2)
    rest = python.describe_topic_partitions([topic], cursor=page["next_cursor"])
    indexes = [[each["partition_index"] for each in part["topics"][0]["partitions"]] for part in (page, rest)]
    assert (indexes, rest["next_cursor"]) == ([[0, 1], [2]], None)
    python.close()


def test_kafkas_defaults_for_features_that_are_not_here_are_accepted(admin, topic):
    settings = {"remote.storage.enable": "false", "local.retention.ms": "-2", "compression.zstd.level": "5"}
    result(admin.create_topics([NewTopic(topic, 1, 3, config=settings)]))
    turn_on = edit(("topic", topic), "remote.storage.enable", "true")
    assert error_of(admin.incremental_alter_configs([turn_on])) == KafkaError.INVALID_CONFIG


def test_a_group_has_timings_of_its_own(shared, admin, topic):
    group, session = ("group", topic), "consumer.session.timeout.ms"

    def described():
        return result(admin.describe_configs([ConfigResource(*group)]))[session]

    def listed():
        body = b"\0" + b"\x02" + pack("b", 32) + b"\0"
        return topic.encode() in Connection(shared[1]).call(74, 1, body).content

    assert described().value == "4000" and not listed()
    for name, value in [(session, "200"), (session, "soon"), ("share.auto.offset.reset", "earliest")]:
        assert error_of(admin.incremental_alter_configs([edit(group, name, value)])) == KafkaError.INVALID_CONFIG
    result(admin.incremental_alter_configs([edit(group, session, "90000")]))
    until(lambda: described().value == "90000" and listed(), "the setting to show")
    assert described().source == ConfigSource.GROUP_CONFIG.value
    result(admin.incremental_alter_configs([edit(group, session, None, AlterConfigOpType.DELETE)]))
    until(lambda: described().value == "4000" and not listed(), "the setting to go")
