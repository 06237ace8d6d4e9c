//! A client's connections, and finding whom to ask.

use std::collections::BTreeMap;

use bytes::BytesMut;
use ottla_protocol::frame::{self, RequestHeader};
use ottla_protocol::messages::{FindCoordinatorRequest, MetadataRequest, MetadataRequestTopic};
use ottla_protocol::{Api, ErrorCode, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Duration, timeout};

use crate::check::Place;
use crate::network::{self, End, Port};
use crate::plan::Plan;
use crate::world::{self, CLIENTS, after, among, pick};

pub const GROUP: i8 = 0;
pub const TRANSACTION: i8 = 1;
const JOIN_PATIENCE_MS: u64 = 4000;

pub struct Wire {
    brokers: Vec<i32>,
    sockets: BTreeMap<i32, End>,
    leaders: BTreeMap<Place, (i32, i32)>,
    coordinators: BTreeMap<i8, i32>,
    patience_ms: u64,
    /// Requests that were given up, and may yet take effect.
    pub unanswered: u64,
}

/// Whether the same request may succeed later, or at another broker.
pub fn is_passing(code: ErrorCode) -> bool {
    [
        ErrorCode::NOT_LEADER_OR_FOLLOWER,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        ErrorCode::REQUEST_TIMED_OUT,
        ErrorCode::NOT_ENOUGH_REPLICAS,
        ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ErrorCode::KAFKA_STORAGE_ERROR,
        ErrorCode::FENCED_LEADER_EPOCH,
        ErrorCode::UNKNOWN_LEADER_EPOCH,
        ErrorCode::OFFSET_NOT_AVAILABLE,
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode::COORDINATOR_NOT_AVAILABLE,
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::CONCURRENT_TRANSACTIONS,
        ErrorCode::UNSTABLE_OFFSET_COMMIT,
    ]
    .contains(&code)
}

impl Wire {
    pub fn new(plan: &Plan) -> Self {
        let (sockets, leaders, coordinators, unanswered) = Default::default();
        Self {
            brokers: plan.brokers.clone(),
            sockets,
            leaders,
            coordinators,
            patience_ms: among(&[400, 1500, 5000]),
            unanswered,
        }
    }

    pub async fn ask<R: Request>(&mut self, node: i32, version: i16, request: &R) -> Option<R::Response> {
        self.ask_all(node, version, std::slice::from_ref(request)).await.pop()
    }

    /// Sends all before it reads any answer. Gives as many answers as came.
    pub async fn ask_all<R: Request>(&mut self, node: i32, version: i16, requests: &[R]) -> Vec<R::Response> {
        let (socket, mut responses) = (self.sockets.remove(&node), Vec::new());
        let exchange = async {
            let mut socket = match socket {
                Some(socket) => socket,
                None => network::connect(CLIENTS, node, Port::Kafka, || true).await?,
            };
            for request in requests {
                let header = RequestHeader { api: R::API, version, correlation_id: 0, client_id: Some("sim".into()) };
                socket.write_all(&frame::encode_request(&header, request).bytes).await?;
            }
            for _ in requests {
                let mut frame = BytesMut::zeroed(socket.read_u32().await? as usize);
                socket.read_exact(&mut frame).await?;
                let response = frame::decode_response::<R>(frame.split_off(4), version);
                responses.push(response.unwrap_or_else(|error| world::fail(format!("{:?}: {error}", R::API))));
            }
            std::io::Result::Ok(socket)
        };
        let patience_ms =
            if [Api::JoinGroup, Api::SyncGroup].contains(&R::API) { JOIN_PATIENCE_MS } else { self.patience_ms };
        match timeout(Duration::from_millis(patience_ms), exchange).await {
            Ok(Ok(socket)) => _ = self.sockets.insert(node, socket),
            _ => self.unanswered += 1,
        }
        responses
    }

    /// Forgets who leads and coordinates, and rests.
    pub async fn back_off(&mut self) {
        self.leaders.clear();
        self.coordinators.clear();
        after(pick(20..=200)).await;
    }

    /// With its epoch, as any one broker believes.
    pub async fn leader(&mut self, place: Place) -> (i32, i32) {
        while !self.leaders.contains_key(&place) {
            let topics = Some(vec![MetadataRequestTopic { name: Some(place.0.into()), ..Default::default() }]);
            let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
            let response = self.ask(among(&self.brokers), 12, &request).await.unwrap_or_default();
            let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            match partitions.find(|each| each.partition_index == place.1 && each.leader_id >= 0) {
                Some(found) => _ = self.leaders.insert(place, (found.leader_id, found.leader_epoch)),
                None => self.back_off().await,
            }
        }
        self.leaders[&place]
    }

    /// A client has only one key of each kind.
    pub async fn coordinator(&mut self, key_type: i8, key: &str) -> i32 {
        while !self.coordinators.contains_key(&key_type) {
            let request = FindCoordinatorRequest { key: key.into(), key_type, ..Default::default() };
            match self.ask(among(&self.brokers), 3, &request).await.filter(|found| found.error_code == ErrorCode::NONE)
            {
                Some(found) => _ = self.coordinators.insert(key_type, found.node_id),
                None => self.back_off().await,
            }
        }
        self.coordinators[&key_type]
    }

    /// Asks until the answer is a success or a lasting error.
    pub async fn insist<R: Request>(
        &mut self,
        (key_type, key): (i8, &str),
        version: i16,
        request: &R,
        code_of: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, ErrorCode> {
        loop {
            let node = self.coordinator(key_type, key).await;
            let response = self.ask(node, version, request).await.map(|response| (code_of(&response), response));
            tracing::debug!("{key}: {:?} at node {node}: {:?}", R::API, response.as_ref().map(|(code, _)| code));
            match response {
                Some((ErrorCode::NONE, response)) => return Ok(response),
                Some((code, _)) if !is_passing(code) => return Err(code),
                _ => self.back_off().await,
            }
        }
    }
}
