//! A group's coordinator asks partitions' leaders what its offsets cannot tell.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ottla_groups::Standing;
use ottla_metadata::{NodeId, PartitionKey};
use ottla_protocol::hashes;
use ottla_protocol::messages::{Obstacle, obstacle};
use ottla_rpc::MAX_MESSAGE_BYTES;
use ottla_rpc::replication::replication_client::ReplicationClient;
use ottla_rpc::replication::{Finding, Question, Questions};
use tokio::time::timeout;

use crate::Broker;
use crate::partition::STUCK_AFTER;
use crate::peers::calls::call;

const PATIENCE: Duration = Duration::from_secs(2);

pub fn question(key: PartitionKey, committed: Option<i64>, until: i64) -> Question {
    Question {
        topic_id: key.topic_id.to_bytes(),
        index: key.index,
        from: committed.unwrap_or(0),
        until,
        ..Question::default()
    }
}

/// One for each question. `None` where the leader did not say.
pub async fn ask(broker: &Arc<Broker>, questions: Vec<Question>) -> Vec<Option<Finding>> {
    let (image, mut findings) = (broker.image(), vec![None; questions.len()]);
    let mut by_leader = BTreeMap::<NodeId, (Vec<usize>, Vec<Question>)>::new();
    for (at, question) in questions.into_iter().enumerate() {
        let leader =
            image.partition(PartitionKey::new(&question.topic_id, question.index)).map_or(-1, |(_, it)| it.leader);
        by_leader.entry(leader).or_default().extend([(at, question)]);
    }
    let ask_one = async |(leader, (places, questions)): (NodeId, (Vec<usize>, _))| {
        places
            .into_iter()
            .zip(timeout(PATIENCE, ask_of(broker, leader, questions)).await.ok().flatten().unwrap_or_default())
    };
    for (at, finding) in join_all(by_leader.into_iter().map(ask_one)).await.into_iter().flatten() {
        findings[at] = Some(finding).filter(|finding| finding.is_known);
    }
    findings
}

async fn ask_of(broker: &Arc<Broker>, leader: NodeId, questions: Vec<Question>) -> Option<Vec<Finding>> {
    if leader == broker.node.id {
        return answer(broker, questions).await;
    }
    let ask = async |channel| {
        ReplicationClient::new(channel)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .probe(Questions { questions })
            .await
    };
    Some(call(broker, leader, ask).await?.findings)
}

pub async fn answer(broker: &Broker, questions: Vec<Question>) -> Option<Vec<Finding>> {
    let view = broker.view.load_full();
    let probe = move |it: &Question| view.partition(PartitionKey::new(&it.topic_id, it.index))?.probe(it);
    ottla_host::blocking(move || questions.iter().map(|it| probe(it).unwrap_or_default()).collect()).await.ok()
}

/// For each standing, how the group is stuck there, if it is.
pub async fn stuck(broker: &Arc<Broker>, standings: &[Standing]) -> Vec<Option<Obstacle>> {
    let about = |it: &Standing| Question {
        client: it.owner.as_ref().map(|client_id| hashes::librdkafka(client_id.as_bytes())),
        // An eager rebalance sends every member back to its commit, whatever the record there.
        returns_within_ms: it.undisturbed_ms,
        ..question(it.key, it.committed, if it.crashes >= STUCK_AFTER { i64::MAX } else { 0 })
    };
    let (findings, image) = (ask(broker, standings.iter().map(about).collect()).await, broker.image());
    let judge = |(standing, finding): (&Standing, Option<Finding>)| {
        let (kind, offset, count) = match finding? {
            Finding { rewinds: count @ STUCK_AFTER.., rewound_to, .. } => (obstacle::RETRYING, rewound_to, count),
            other => (obstacle::CRASHING, other.first_waiting?, standing.crashes),
        };
        let (topic, committed) =
            (image.topics.get(&standing.key.topic_id)?.name.clone(), standing.committed.unwrap_or(-1));
        Some(Obstacle { kind: kind.into(), topic, partition: standing.key.index, committed, offset, count, parent: -1 })
    };
    standings.iter().zip(findings).map(judge).collect()
}
