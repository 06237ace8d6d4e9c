//! OffsetCommit (v2 to v10), OffsetFetch (v1 to v10) and OffsetDelete (v0).

use ottla_groups::Committer;
use ottla_protocol::ErrorCode;
use ottla_protocol::messages::*;

use super::Call;

const FIRST_COMMIT_VERSION_WITH_MEMBER_EPOCHS: i16 = 9;
const FIRST_FETCH_VERSION_WITH_MANY_GROUPS: i16 = 8;

pub async fn commit(call: Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let committer = Committer {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        epoch: request.generation_id_or_member_epoch,
        knows_member_epochs: call.version() >= FIRST_COMMIT_VERSION_WITH_MEMBER_EPOCHS,
        producer_id: None,
    };
    let result = call
        .ask_group(&request.group_id, |groups, turn| {
            groups.commit(turn, &request.group_id, &committer, &request.topics)
        })
        .await;
    OffsetCommitResponse {
        topics: result.unwrap_or_else(|code| all_failed(&request.topics, code)),
        ..Default::default()
    }
}

pub fn all_failed(topics: &[CommitTopic], error_code: ErrorCode) -> Vec<TopicOutcome> {
    let failed = |topic: &CommitTopic| TopicOutcome {
        name: topic.name.clone(),
        topic_id: topic.topic_id,
        partitions: topic
            .partitions
            .iter()
            .map(|each| PartitionOutcome { partition_index: each.partition_index, error_code })
            .collect(),
    };
    topics.iter().map(failed).collect()
}

pub async fn fetch(call: Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version() < FIRST_FETCH_VERSION_WITH_MANY_GROUPS {
        let asked = OffsetFetchGroup { group_id: request.group_id, topics: request.topics, ..Default::default() };
        let CommittedGroup { topics, error_code, .. } = fetch_group(&call, asked, request.require_stable).await;
        return OffsetFetchResponse { topics, error_code, ..Default::default() };
    }
    let (mut groups, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for asked in request.groups.into_iter().filter(|asked| seen.insert(asked.group_id.clone())) {
        groups.push(fetch_group(&call, asked, request.require_stable).await);
    }
    OffsetFetchResponse { groups, ..Default::default() }
}

async fn fetch_group(call: &Call, asked: OffsetFetchGroup, require_stable: bool) -> CommittedGroup {
    let result =
        call.ask_group(&asked.group_id, |groups, turn| groups.fetch(turn, &asked, require_stable)).await.flatten();
    let error_code = ErrorCode::of(&result);
    // v1 has no place for an error but in each partition.
    let failed = asked.topics.into_iter().flatten().filter(|_| call.version() == 1).map(|topic| CommittedTopic {
        partitions: topic
            .partition_indexes
            .iter()
            .map(|&partition_index| CommittedPartition { partition_index, error_code, ..Default::default() })
            .collect(),
        name: topic.name,
        topic_id: topic.topic_id,
    });
    CommittedGroup { group_id: asked.group_id, topics: result.unwrap_or_else(|_| failed.collect()), error_code }
}

pub async fn delete(call: Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let result =
        call.ask_group(&request.group_id.clone(), |groups, turn| groups.delete_offsets(turn, request)).await.flatten();
    OffsetDeleteResponse {
        error_code: ErrorCode::of(&result),
        topics: result.unwrap_or_default(),
        ..Default::default()
    }
}
