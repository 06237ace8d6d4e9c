use ottla_protocol::messages::*;

use super::topics::{only, settings};
use super::{Admin, SettingInfo};
use crate::client::{Lane, SHORT_TIMEOUT};
use crate::{Error, Result, routes};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClusterInfo {
    pub id: String,
    pub brokers: Vec<BrokerInfo>,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BrokerInfo {
    pub id: i32,
    pub address: String,
    pub rack: Option<String>,
    /// Stopped or silent, and so leading nothing.
    pub is_fenced: bool,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct QuorumInfo {
    pub leader: i32,
    pub term: i32,
    pub voters: Vec<VoterInfo>,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct VoterInfo {
    pub id: i32,
    pub address: Option<String>,
    /// Catching up, without a vote.
    pub is_learner: bool,
    /// Committed entries that it lacks.
    pub lag: i64,
    /// When the leader last heard from it, in milliseconds since 1970.
    pub heard_at_ms: Option<i64>,
}

impl Admin {
    pub async fn cluster(&self) -> Result<ClusterInfo> {
        let response = self.ask(&DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() }).await?;
        Error::check(response.error_code, response.error_message, "the cluster")?;
        let brokers = response.brokers.into_iter().map(|broker| BrokerInfo {
            id: broker.broker_id,
            address: routes::address(&broker.host, broker.port),
            rack: broker.rack,
            is_fenced: broker.is_fenced,
        });
        let mut brokers: Vec<_> = brokers.collect();
        brokers.sort_by_key(|broker| broker.id);
        Ok(ClusterInfo { id: response.cluster_id, brokers })
    }

    /// With the defaults, by name. Only that broker can say, so this fails while it is down.
    pub async fn broker_settings(&self, id: i32) -> Result<Vec<SettingInfo>> {
        let (resource_type, resource_name, subject) = (resource_type::BROKER, id.to_string(), format!("broker {id}"));
        let resources = vec![ConfigQuery { resource_type, resource_name, configuration_keys: None }];
        let request = DescribeConfigsRequest { resources, ..Default::default() };
        self.client.metadata(Some(&[]), false).await?;
        let response = self.client.broker(id, Lane::Quick).await?.send(&request, SHORT_TIMEOUT).await?;
        settings(only(response.results, &subject)?, &subject, config_source::DYNAMIC_BROKER)
    }

    /// The controllers. Fails while they have no leader.
    pub async fn quorum(&self) -> Result<QuorumInfo> {
        let topic =
            QuorumQueryTopic { topic_name: METADATA_TOPIC.into(), partitions: vec![QuorumQueryPartition::default()] };
        let response = self.ask(&DescribeQuorumRequest { topics: vec![topic] }).await?;
        Error::check(response.error_code, response.error_message, "the controllers")?;
        let log = only(only(response.topics, METADATA_TOPIC)?.partitions, METADATA_TOPIC)?;
        Error::check(log.error_code, log.error_message, "the controllers")?;

        let listener = |id| response.nodes.iter().find(|node| node.node_id == id)?.listeners.first();
        let voter = |replica: &QuorumReplica, is_learner| VoterInfo {
            id: replica.replica_id,
            address: listener(replica.replica_id).map(|listener| routes::address(&listener.host, listener.port.into())),
            is_learner,
            lag: (log.high_watermark - replica.log_end_offset).max(0),
            heard_at_ms: Some(replica.last_fetch_timestamp).filter(|time| *time >= 0),
        };
        // Kafka lists its brokers as observers too, but gives no address for them.
        let learners = log.observers.iter().filter(|observer| listener(observer.replica_id).is_some());
        let voters = log
            .current_voters
            .iter()
            .map(|replica| voter(replica, false))
            .chain(learners.map(|replica| voter(replica, true)));
        Ok(QuorumInfo { leader: log.leader_id, term: log.leader_epoch, voters: voters.collect() })
    }
}
