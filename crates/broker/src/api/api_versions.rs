//! ApiVersions, v0 to v4.

use ottla_protocol::messages::{ApiVersionRange, ApiVersionsRequest, ApiVersionsResponse};
use ottla_protocol::{Api, ErrorCode, frame};

use super::Call;
use crate::net::Response;

pub async fn handle(_: Call, _: ApiVersionsRequest) -> ApiVersionsResponse {
    ApiVersionsResponse { api_keys: Api::ALL.iter().copied().map(range).collect(), ..Default::default() }
}

/// In the v0 layout, which every client can read, so that it can ask again on the same connection.
pub fn too_new(correlation_id: i32) -> Response {
    let response = ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys: vec![range(Api::ApiVersions)],
        ..Default::default()
    };
    frame::encode_response(Api::ApiVersions, 0, correlation_id, &response).into()
}

fn range(api: Api) -> ApiVersionRange {
    // Like Kafka: librdkafka silently stops compressing unless Produce is offered from v0.
    let min_version = if api == Api::Produce { 0 } else { *api.versions().start() };
    ApiVersionRange { api_key: api as i16, min_version, max_version: *api.versions().end() }
}
