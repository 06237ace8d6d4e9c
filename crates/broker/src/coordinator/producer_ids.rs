use std::ops::Range;
use std::time::Duration;

use ottla_metadata::schema::{ReserveProducerIds, command};
use ottla_protocol::ErrorCode;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::link::Link;

const BLOCK_IDS: i64 = 1000;
const RESERVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Ids that the controller has given to this run of the broker. Those that it does not use are never used.
#[derive(Default)]
pub struct ProducerIds(Mutex<Range<i64>>);

impl ProducerIds {
    pub async fn next(&self, link: &Link) -> Result<i64, ErrorCode> {
        let take = async {
            let mut ids = self.0.lock().await;
            if ids.is_empty() {
                let first = link
                    .execute_eventually(command::Kind::ReserveProducerIds(ReserveProducerIds { count: BLOCK_IDS }))
                    .await
                    .ok()?;
                *ids = first..first + BLOCK_IDS;
            }
            ids.next()
        };
        // What Kafka says while it waits for a block, and every client retries.
        timeout(RESERVE_TIMEOUT, take).await.ok().flatten().ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }
}
