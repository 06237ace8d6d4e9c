//! ApiVersions, v0 to v4.

use ottla_protocol::messages::*;
use ottla_protocol::{Api, ErrorCode, frame};

use super::Call;
use crate::net::Response;

const TRANSACTION_FEATURE: &str = "transaction.version";
const TRANSACTION_VERSION: i16 = 2;
/// Older clients fail on a feature whose least version is 0.
const FIRST_VERSION_WITH_FEATURES_FROM_0: i16 = 4;

pub async fn handle(call: Call, _: ApiVersionsRequest) -> ApiVersionsResponse {
    let name = || TRANSACTION_FEATURE.to_owned();
    let supported = SupportedFeature { name: name(), min_version: 0, max_version: TRANSACTION_VERSION };
    ApiVersionsResponse {
        api_keys: Api::ALL.iter().copied().map(range).collect(),
        supported_features: (call.version() >= FIRST_VERSION_WITH_FEATURES_FROM_0)
            .then_some(supported)
            .into_iter()
            .collect(),
        finalized_features_epoch: call.view().image.version,
        finalized_features: vec![FinalizedFeature {
            name: name(),
            max_version_level: TRANSACTION_VERSION,
            min_version_level: TRANSACTION_VERSION,
        }],
        ..Default::default()
    }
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
