//! Which topics a subscription stands for at present.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::Uuid;
use regex_lite::Regex;
use tokio::sync::watch;
use tokio::time::timeout;

use super::Standing;
use crate::consumer::settings::Settings;
use crate::{Client, Error, Result, TopicPartition, routes};

/// A topic that is named and does not exist yet is looked for this often.
pub const MISSING_TOPIC_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Subscription {
    Names(BTreeSet<String>),
    Pattern(Regex),
}

/// Each one's id and number of partitions, which is 0 while it does not exist.
pub type Topics = BTreeMap<String, (Uuid, usize)>;

pub fn partitions_of(topics: &Topics) -> impl Iterator<Item = TopicPartition> {
    topics.iter().flat_map(|(name, (_, count))| (0..*count as i32).map(|index| TopicPartition::new(name, index)))
}

impl Subscription {
    pub fn pattern(pattern: &str) -> Result<Self> {
        // By itself first, so that a stray bracket cannot escape the anchors.
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        whole
            .map(Self::Pattern)
            .map_err(|error| Error::Invalid(format!("{pattern:?} is no regular expression: {error}")))
    }

    pub async fn look_up(&self, client: &Client, settings: &Settings) -> Result<Topics> {
        let (mut topics, metadata) = match self {
            Self::Names(names) => {
                let asked: Vec<_> = names.iter().map(String::as_str).collect();
                let missing = names.iter().map(|name| (name.clone(), Default::default()));
                (missing.collect(), client.metadata(Some(&asked), settings.creates_topics).await?)
            }
            Self::Pattern(_) => (Topics::new(), client.metadata(None, false).await?),
        };
        for topic in &metadata.topics {
            let name = topic.name.clone().unwrap_or_default();
            if let Self::Pattern(pattern) = self
                && (!pattern.is_match(&name) || topic.is_internal && settings.excludes_internal_topics)
            {
                continue;
            }
            match routes::check_topic(topic) {
                Ok(()) => drop(topics.insert(name, (topic.topic_id, topic.partitions.len()))),
                Err(error) if error.is_retriable() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(topics)
    }
}

pub async fn watch(
    client: Client,
    settings: Arc<Settings>,
    mut wished: watch::Receiver<Subscription>,
    found: watch::Sender<Option<Topics>>,
) -> Result<Infallible> {
    let mut missing_pause = settings.retry_backoff;
    loop {
        let subscription = wished.borrow_and_update().clone();
        let pause = match subscription.look_up(&client, &settings).await {
            Ok(topics) => {
                let is_any_missing = topics.values().any(|(_, count)| *count == 0);
                found.send_if_modified(|known| known.replace(topics) != *known);
                missing_pause = MISSING_TOPIC_INTERVAL.min(missing_pause * 2);
                if is_any_missing { missing_pause } else { settings.metadata_max_age }
            }
            Err(error) if error.is_retriable() => settings.retry_backoff,
            Err(error) => return Err(error),
        };
        drop(timeout(pause.min(settings.metadata_max_age), wished.changed()).await);
    }
}

/// With no group, every partition is this consumer's.
pub async fn read_alone(
    mut topics: watch::Receiver<Option<Topics>>,
    standing: &watch::Sender<Standing>,
) -> Result<Infallible> {
    let mut is_first_look = true;
    loop {
        topics.changed().await.map_err(|_| Error::Invalid("the subscription has ended".into()))?;
        let assigned = topics.borrow_and_update().iter().flat_map(partitions_of).collect();
        standing.send_modify(|now| (now.assigned, now.are_new_partitions) = (assigned, !is_first_look));
        is_first_look = false;
        drop(standing.subscribe().wait_for(|standing| standing.held == standing.assigned).await);
    }
}
