//! Membership of a group under KIP-848: ConsumerGroupHeartbeat.

use crate::{ErrorCode, Uuid};

/// The values of `member_epoch` that are not epochs.
pub mod member_epoch {
    pub const JOIN: i32 = 0;
    pub const LEAVE: i32 = -1;
    /// A static member that means to come back.
    pub const STEP_OUT: i32 = -2;
}

messages! {
    /// A null field has not changed since the last heartbeat.
    struct ConsumerGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<String>>,
        subscribed_topic_regex: Option<String> [1..],
        server_assignor: Option<String>,
        topic_partitions: Option<Vec<PartitionsById>>,
    }
    struct PartitionsById {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<HeartbeatAssignment>,
    }
    struct HeartbeatAssignment {
        topic_partitions: Vec<PartitionsById>,
    }
}
