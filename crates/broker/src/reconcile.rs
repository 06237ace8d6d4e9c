//! Makes the broker's replicas match the metadata.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ottla_metadata::schema::LogReport;
use ottla_metadata::settings::{Layers, TopicSettings};
use ottla_metadata::{Image, PartitionKey, Topic};
use ottla_protocol::Uuid;
use ottla_server::Fatal;

use crate::Broker;
use crate::node::Node;
use crate::partition::Partition;
use crate::storage::{self, Stored};
use crate::view::{HostedTopic, View};

pub struct Reconciler {
    /// Found at start, until the first metadata says whose they are.
    unclaimed: HashMap<PathBuf, Stored>,
    /// For the partitions that have no leader.
    reports: HashMap<PartitionKey, LogReport>,
}

/// Acts on each image, skipping any that a newer one has overtaken.
pub async fn follow_metadata(broker: Arc<Broker>) -> Fatal {
    let mut images = broker.node.link.images();
    loop {
        let image = images.borrow_and_update().clone();
        // Older images speak of an earlier run of this broker, whose roles this one must not take up.
        if broker.node.link.is_registered_in(&image) {
            let broker = broker.clone();
            let act = move || {
                broker.reconciler.lock().as_mut().map_or(Ok(()), |reconciler| reconciler.act_on(&broker, image))
            };
            if let Err(fatal) = ottla_host::blocking(act).await.expect("a panic ends the process") {
                return fatal;
            }
        }
        drop(images.changed().await);
    }
}

impl Reconciler {
    pub fn new(unclaimed: HashMap<PathBuf, Stored>) -> Self {
        Self { unclaimed, reports: HashMap::new() }
    }

    pub fn into_unclaimed(self) -> Vec<Stored> {
        self.unclaimed.into_values().collect()
    }

    fn act_on(&mut self, broker: &Broker, image: Arc<Image>) -> Result<(), Fatal> {
        let (node, before) = (&broker.node, broker.view.load_full());
        // First, because a topic that was created again has the same folders.
        self.drop_unwanted(node, &before, &image)?;

        if node.has_new_folder && before.image.version == 0 {
            warn_of_lost_copies(node, &image);
        }
        let all_may_differ =
            image.brokers != before.image.brokers || image.broker_settings != before.image.broker_settings;
        let mut topics = HashMap::with_capacity(image.topics.len());
        for topic in image.topics.values() {
            let hosted = match before.topics.get(&topic.id) {
                Some(old) if !all_may_differ && Arc::ptr_eq(&old.metadata, topic) => old.clone(),
                old => Arc::new(self.host(node, &image, topic, old.map(AsRef::as_ref), all_may_differ)),
            };
            topics.insert(topic.id, hosted);
        }
        let is_live = image.live_broker(node.id).is_some();
        broker.view.store(Arc::new(View { departures: before.departures_in(&image), image: image.clone(), topics }));
        node.link.acted_on(image, self.reports.clone());
        broker.serving.send_if_modified(|serving| is_live && !std::mem::replace(serving, true));
        Ok(())
    }

    fn drop_unwanted(&mut self, node: &Node, before: &View, image: &Image) -> Result<(), Fatal> {
        let mut unwanted: Vec<(Uuid, PathBuf)> = Vec::new();
        for topic in before.topics.values().filter(|topic| !image.topics.contains_key(&topic.metadata.id)) {
            for partition in topic.replicas.iter().flatten() {
                self.reports.remove(&partition.key);
                unwanted.extend(partition.abandon().map(|path| (topic.metadata.id, path)));
            }
        }
        self.unclaimed.retain(|path, stored| {
            let is_wanted = is_replica(node, image, path, stored.log.topic_id()).unwrap_or(false);
            unwanted.extend((!is_wanted).then(|| (stored.log.topic_id(), path.clone())));
            is_wanted
        });
        let (deleted, strays): (Vec<_>, Vec<_>) =
            unwanted.into_iter().partition(|(topic_id, _)| image.was_deleted(*topic_id));
        storage::delete(&node.folder, &deleted.into_iter().map(|(_, path)| path).collect::<Vec<_>>())?;
        strays
            .iter()
            .try_for_each(|(_, path)| storage::set_aside(&node.folder, path, "the cluster knows of no such replica"))
    }

    fn host(
        &mut self,
        node: &Arc<Node>,
        image: &Image,
        topic: &Arc<Topic>,
        old: Option<&HostedTopic>,
        all_may_differ: bool,
    ) -> HostedTopic {
        let settings = Arc::new(TopicSettings::resolve(
            Layers::of_broker(image, node.id, &node.config.settings).with_topic(&topic.settings),
        ));
        let old_if_alike = old.filter(|old| !all_may_differ && old.metadata.settings == topic.settings);
        let mut replicas = Vec::with_capacity(topic.partitions.len());
        for (key, metadata) in topic.keyed_partitions() {
            let replica = metadata.replicas.contains(&node.id).then(|| {
                let present = old.and_then(|old| old.replica(key.index).ok()).cloned();
                present.unwrap_or_else(|| self.claim(node, key, &topic.name, &settings))
            });
            if let Some(replica) = &replica
                && old_if_alike.and_then(|old| old.metadata.partition(key.index)) != Some(metadata)
            {
                match replica.assume(metadata, image.min_isr(topic, &metadata.replicas), &settings) {
                    Some(report) => self.reports.insert(key, report),
                    None => self.reports.remove(&key),
                };
            }
            replicas.push(replica);
        }
        HostedTopic { metadata: topic.clone(), settings, replicas }
    }

    fn claim(
        &mut self,
        node: &Arc<Node>,
        key: PartitionKey,
        topic: &str,
        settings: &Arc<TopicSettings>,
    ) -> Arc<Partition> {
        let path = storage::partition_path(&node.folder, topic, key.index);
        let stored = self
            .unclaimed
            .remove(&path)
            .unwrap_or_else(|| Stored { log: storage::new_log(&node.folder, path, key.topic_id), damage: None });
        Partition::new(node.clone(), key, stored, settings.clone())
    }
}

fn warn_of_lost_copies(node: &Node, image: &Image) {
    let was_only_here =
        |topic: &&Arc<Topic>| topic.partitions.iter().any(|each| each.replicas == [node.id] && each.leader_epoch > 0);
    for topic in image.topics.values().filter(was_only_here) {
        tracing::error!(
            "this node's folder is new and held the only copy of a part of topic {}; that part begins again, empty",
            topic.name
        );
    }
}

/// Whether the folder is that of one of this broker's replicas. One too damaged to name its topic passes by its name.
fn is_replica(node: &Node, image: &Image, path: &std::path::Path, topic_id: Uuid) -> Option<bool> {
    let (name, index) = path.file_name()?.to_str()?.rsplit_once('-')?;
    let (topic, index) = (image.topic_named(name)?, index.parse().ok()?);
    let is_its_folder =
        path == storage::partition_path(&node.folder, name, index) && [topic.id, Uuid::NONE].contains(&topic_id);
    Some(is_its_folder && topic.partition(index)?.replicas.contains(&node.id))
}
