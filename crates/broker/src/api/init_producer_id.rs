//! InitProducerId, v0 to v5.

use std::ops::Range;
use std::time::Duration;

use ottla_metadata::schema::{ReserveProducerIds, command};
use ottla_protocol::ErrorCode;
use ottla_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Call;
use crate::link::Link;

const BLOCK_IDS: i64 = 1000;
const RESERVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Ids that the controller has given to this run of the broker. Those that it does not use are never used.
#[derive(Default)]
pub struct Block(Mutex<Range<i64>>);

impl Block {
    async fn next(&self, link: &Link) -> Option<i64> {
        let mut ids = self.0.lock().await;
        if ids.is_empty() {
            let first = link
                .execute_eventually(command::Kind::ReserveProducerIds(ReserveProducerIds { count: BLOCK_IDS }))
                .await
                .ok()?;
            *ids = first..first + BLOCK_IDS;
        }
        ids.next()
    }
}

pub async fn handle(call: Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let refused = |error_code| InitProducerIdResponse { error_code, ..Default::default() };
    if request.transactional_id.is_some() {
        return refused(ErrorCode::COORDINATOR_NOT_AVAILABLE);
    }
    match timeout(RESERVE_TIMEOUT, call.broker.shared.producer_ids.next(&call.broker.node.link)).await {
        Ok(Some(producer_id)) => InitProducerIdResponse { producer_id, producer_epoch: 0, ..Default::default() },
        // What Kafka says while it waits for a block, and every client retries.
        _ => refused(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
    }
}
