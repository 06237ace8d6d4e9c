//! Every setting that Ottla honours. `docs/settings.md` is checked against this list.

use super::Role::{Any, Broker, Controller};
use super::Type::{Boolean, Choice, Int, List, Long, Ratio, Text};
use super::{Role, Setting, Type};

const NEVER: &str = "9223372036854775807";

const fn node(
    role: Role,
    name: &'static str,
    kind: Type,
    default: &'static str,
    documentation: &'static str,
) -> Setting {
    Setting { name, topic_name: None, role, kind, default, documentation }
}

const fn topic(
    topic_name: &'static str,
    name: &'static str,
    kind: Type,
    default: &'static str,
    documentation: &'static str,
) -> Setting {
    Setting { name, topic_name: Some(topic_name), role: Broker, kind, default, documentation }
}

#[rustfmt::skip]
pub const CATALOGUE: &[Setting] = &[
    node(Any, "node.id", Int(0), "1", "This node's number, unique in the cluster. Also `broker.id` and `--node-id`."),
    node(Any, "process.roles", List(&["broker", "controller"]), "", "What this node does. Also `--roles`. Default: both, or only `broker` on a node that is not a voter."),
    node(Any, "log.dirs", Text, "./ottla-data", "The data folder; there is one. Also `log.dir` and `--data-dir`."),
    node(Any, "listeners", List(&[]), "PLAINTEXT://127.0.0.1:9092", "Where clients connect. Also `--listen`."),
    node(Any, "advertised.listeners", List(&[]), "", "The addresses that clients are told, by listener. Also `--advertise`. Default: those of `listeners`, with the host's name for a wildcard."),
    node(Any, "listener.security.protocol.map", List(&[]), "", "The protocol of each listener name. Only PLAINTEXT is served."),
    node(Any, "controller.listener.names", List(&[]), "CONTROLLER", "The entry of `listeners` that is the gRPC port instead of a client port."),
    node(Any, "rpc.listener", Text, "127.0.0.1:9093", "Where other nodes connect, over gRPC. Also `--rpc-listen`."),
    node(Any, "rpc.advertised.listener", Text, "", "The address that other nodes are told. Also `--rpc-advertise`. Default: this node's entry among the voters, or else `rpc.listener`."),
    node(Any, "http.listener", Text, "127.0.0.1:8081", "Where `/healthz` and `/readyz` are served. Also `--http-listen`."),
    node(Any, "controller.quorum.voters", List(&[]), "", "The controllers, each as ID@HOST:PORT. Also `--voters`. Default: this node alone."),
    node(Any, "controller.quorum.bootstrap.servers", List(&[]), "", "The controllers, each as HOST:PORT. Enough for a broker, or for a controller that is alone."),
    node(Any, "broker.session.timeout.ms", Int(500), "3000", "How long a broker may be silent before the controller fences it."),
    node(Controller, "controller.quorum.election.timeout.ms", Int(200), "1000", "How long the controllers' leader may be silent before another stands. The wait is between once and twice this."),
    node(Controller, "metadata.log.max.record.bytes.between.snapshots", Long(1), "1048576", "How much the Raft log grows before a snapshot replaces it."),
    node(Controller, "auto.leader.rebalance.enable", Boolean, "true", "Whether leadership goes back to each partition's first replica."),
    node(Controller, "leader.imbalance.check.interval.seconds", Long(1), "5", "How often it does, and how long that replica must have been up."),
    node(Broker, "broker.rack", Text, "", "A partition's replicas are spread over racks."),
    node(Broker, "broker.heartbeat.interval.ms", Int(10), "250", "How often a broker tells the controller that it lives."),
    node(Broker, "auto.create.topics.enable", Boolean, "true", "Whether a topic is created on first use."),
    node(Broker, "delete.topic.enable", Boolean, "true", "Whether topics can be deleted."),
    node(Broker, "num.partitions", Int(1), "1", "The partitions of a new topic."),
    node(Broker, "default.replication.factor", Int(1), "", "The copies of a new topic. Default: 3, or as many as there are brokers."),
    node(Broker, "replica.lag.time.max.ms", Long(100), "10000", "How long a follower may be behind before it leaves the ISR."),
    node(Broker, "socket.request.max.bytes", Int(1024), "104857600", "The largest request. A larger one closes its connection."),
    node(Broker, "queued.max.request.bytes", Long(1048576), "67108864", "The memory for large requests that are still arriving."),
    node(Broker, "connections.max.idle.ms", Long(100), "600000", "How long a connection may be idle before it is closed."),
    node(Broker, "fetch.max.bytes", Int(1024), "57671680", "The most records in one fetch, but for a first batch that is larger."),
    node(Broker, "max.incremental.fetch.session.cache.slots", Int(0), "1000", "The most fetch sessions. Further clients fetch without one."),
    node(Broker, "max.request.partition.size.limit", Int(1), "2000", "The most partitions in one page of DescribeTopicPartitions."),
    node(Broker, "message.max.inflated.bytes", Int(1024), "134217728", "The most that a compressed batch may inflate to."),
    node(Broker, "producer.id.expiration.ms", Int(1), "86400000", "How long a partition remembers an idle producer."),
    node(Broker, "log.retention.check.interval.ms", Long(1), "10000", "How often old segments are looked for."),
    node(Broker, "log.cleaner.backoff.ms", Long(1), "15000", "How long compaction rests between rounds."),
    node(Broker, "log.cleaner.dedupe.buffer.size", Long(1024), "134217728", "The memory for the keys of one pass of compaction, at 27 bytes each. More keys take more passes."),
    node(Broker, "group.min.session.timeout.ms", Int(1), "6000", "The shortest session that a classic member may ask for."),
    node(Broker, "group.max.session.timeout.ms", Int(1), "1800000", "The longest."),
    node(Broker, "group.initial.rebalance.delay.ms", Int(0), "0", "How long an empty classic group waits for more members before it assigns."),
    node(Broker, "group.max.size", Int(1), "10000", "The most members of a group, of either kind. Also `group.consumer.max.size`."),
    node(Broker, "group.consumer.session.timeout.ms", Int(1), "45000", "The session of a member under KIP-848."),
    node(Broker, "group.consumer.heartbeat.interval.ms", Int(1), "5000", "How often such a member sends heartbeats. One that waits for partitions sends five a second."),
    node(Broker, "offset.metadata.max.bytes", Int(0), "4096", "The longest text that a commit may carry."),
    node(Broker, "offsets.retention.minutes", Int(1), "10080", "How long an offset is kept once no member subscribes to its topic."),
    node(Broker, "offsets.retention.check.interval.ms", Long(1), "600000", "How often such offsets are looked for."),
    node(Broker, "offsets.topic.num.partitions", Int(1), "50", "The partitions of `__consumer_offsets`, when it is created."),
    node(Broker, "offsets.topic.replication.factor", Int(1), "", "Its copies. Default: 3, and with fewer brokers it gains copies as they arrive."),
    node(Broker, "offsets.topic.segment.bytes", Int(1024), "16777216", "Its segments. A coordinator that takes over reads about two."),
    node(Broker, "transaction.max.timeout.ms", Int(1), "900000", "The longest timeout that a producer may ask for its transactions."),
    node(Broker, "transactional.id.expiration.ms", Int(1), "604800000", "How long an idle transactional id is remembered."),
    node(Broker, "transaction.state.log.num.partitions", Int(1), "50", "The partitions of `__transaction_state`, when it is created."),
    node(Broker, "transaction.state.log.replication.factor", Int(1), "", "Its copies. Default: as for `__consumer_offsets`."),
    node(Broker, "transaction.state.log.min.isr", Int(1), "", "Its `min.insync.replicas`. Default: as for any topic."),
    node(Broker, "transaction.state.log.segment.bytes", Int(1024), "16777216", "Its segments."),

    topic("cleanup.policy", "log.cleanup.policy", List(&["compact", "delete"]), "delete", "`delete` drops old segments, `compact` keeps each key's last record, and `compact,delete` does both."),
    topic("delete.retention.ms", "log.cleaner.delete.retention.ms", Long(0), "86400000", "How long a tombstone stays after compaction first met it. It also stays until every replica has it."),
    topic("min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio", Ratio, "0.5", "The share of a log that must be new before it is compacted."),
    topic("min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms", Long(0), "0", "How long a record is safe from compaction."),
    topic("max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms", Long(1), NEVER, "How long a record may wait for it, whatever the ratio."),
    topic("retention.ms", "log.retention.ms", Long(-1), "604800000", "How long records are kept; -1 is for ever. On a node also `log.retention.hours` and `log.retention.minutes`."),
    topic("retention.bytes", "log.retention.bytes", Long(i64::MIN), "-1", "The size that a partition is trimmed towards; -1 is no limit."),
    topic("segment.bytes", "log.segment.bytes", Int(1024), "1073741824", "The size at which a new segment begins."),
    topic("segment.ms", "log.roll.ms", Long(1), "604800000", "The age at which a new segment begins. On a node also `log.roll.hours`."),
    topic("max.message.bytes", "message.max.bytes", Int(0), "1048588", "The largest batch, as stored."),
    topic("compression.type", "compression.type", Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer", "The codec to store in; `producer` keeps what arrives."),
    topic("message.timestamp.type", "log.message.timestamp.type", Choice(&["CreateTime", "LogAppendTime"]), "CreateTime", "Whether a record's time is the producer's or the broker's."),
    topic("message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms", Long(0), NEVER, "How far in the past a producer's time may be."),
    topic("message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms", Long(0), "3600000", "How far in the future a producer's time may be."),
    topic("min.insync.replicas", "min.insync.replicas", Int(1), "", "The copies that a record needs before it is acknowledged with `acks=all`, or read. Default: 2 with three or more replicas, or else 1."),
    topic("unclean.leader.election.enable", "unclean.leader.election.enable", Boolean, "false", "Whether a replica that may lack acknowledged records leads when no other can."),
    topic("flush.messages", "log.flush.interval.messages", Long(1), NEVER, "How many records may wait for a sync. With 1, every replica syncs before it acknowledges."),
    topic("flush.ms", "log.flush.interval.ms", Long(0), NEVER, "How long records may wait for a sync, if less than the 5 s of the background sync."),
    topic("index.interval.bytes", "log.index.interval.bytes", Int(0), "4096", "No effect: an index has an entry for every 16 KiB."),
    topic("segment.index.bytes", "log.index.size.max.bytes", Int(4), "10485760", "No effect: an index grows with its segment."),
    topic("segment.jitter.ms", "log.roll.jitter.ms", Long(0), "0", "No effect: beginning a segment costs too little to spread out."),
    topic("file.delete.delay.ms", "log.segment.delete.delay.ms", Long(0), "60000", "No effect: a segment is removed at once, and its readers finish undisturbed."),
    topic("preallocate", "log.preallocate", Boolean, "false", "No effect: segments grow as they are written."),
];
