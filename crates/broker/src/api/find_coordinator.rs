//! FindCoordinator, v0 to v6. There are no coordinators, but librdkafka uses lz4 only if this is offered.

use ottla_protocol::ErrorCode;
use ottla_protocol::messages::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};

use super::Call;

pub async fn handle(_: Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let error_code = ErrorCode::COORDINATOR_NOT_AVAILABLE;
    let error_message = Some("groups and transactions are not served; assign partitions instead".to_owned());
    let unavailable = |key| Coordinator { key, error_code, error_message: error_message.clone(), ..Default::default() };
    let coordinators = request.coordinator_keys.into_iter().map(unavailable).collect();
    FindCoordinatorResponse { error_code, error_message, node_id: -1, port: -1, coordinators, ..Default::default() }
}
