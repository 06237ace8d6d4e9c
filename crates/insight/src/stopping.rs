//! Whether the cluster can do without a node for now.

use ottla_cli::Failure;
use ottla_cli::report::count;
use ottla_client::Admin;
use ottla_client::admin::{ClusterInfo, QuorumInfo, VoterInfo};
use ottla_metadata::settings::MIN_ISR;

use crate::survey;

/// A voter that the leader has not heard from for this long is silent.
const SILENT_AFTER_MS: i64 = 2000;

pub fn is_heard(quorum: &QuorumInfo, voter: &VoterInfo) -> bool {
    // The leader's own time, so that this machine's clock plays no part.
    let now_ms = quorum.voters.iter().filter_map(|voter| voter.heard_at_ms).max().unwrap_or(0);
    voter.id == quorum.leader || voter.heard_at_ms.is_some_and(|time| now_ms - time < SILENT_AFTER_MS)
}

/// A node that has just stopped is fenced sooner than it counts as silent.
fn is_running(cluster: &ClusterInfo, quorum: &QuorumInfo, voter: &VoterInfo) -> bool {
    is_heard(quorum, voter) && !cluster.brokers.iter().any(|broker| broker.id == voter.id && broker.is_fenced)
}

pub struct Obstacle {
    pub reason: String,
    /// It would remain with every node running and caught up, until nodes or replicas are added.
    pub is_lasting: bool,
}

/// What stopping the node would break. Empty if it is safe.
pub async fn obstacles(admin: &Admin, id: i32) -> Result<Vec<Obstacle>, Failure> {
    let Ok(quorum) = admin.quorum().await else {
        return Ok(vec![Obstacle { reason: "no controller leads".into(), is_lasting: false }]);
    };
    // Its answer waits for the broker to catch up with the controller, so that what follows is news.
    admin.moves().await?;
    let (cluster, topics) = (admin.cluster().await?, admin.topics().await?);
    if !cluster.brokers.iter().any(|broker| broker.id == id) && !quorum.voters.iter().any(|voter| voter.id == id) {
        return Err(Failure::new(format!("there is no node {id}; `ottla-admin node list` shows those that exist")));
    }
    let mut obstacles = Vec::new();
    let voters = || quorum.voters.iter().filter(|voter| !voter.is_learner);
    let others = voters().filter(|voter| voter.id != id && is_running(&cluster, &quorum, voter)).count();
    if voters().any(|voter| voter.id == id) && others * 2 <= voters().count() {
        let reason = format!(
            "the controllers would lose their majority, leaving {others} of {} voters running",
            voters().count()
        );
        // A learner is about to vote.
        obstacles.push(Obstacle { reason, is_lasting: quorum.voters.len() < 3 });
    }

    let settings = admin.settings_of(&survey::names(&topics), &[MIN_ISR]).await?;
    let least = |topic: &str| settings.get(topic).and_then(|settings| survey::value(settings, MIN_ISR)).unwrap_or(1);
    let endangered = survey::partitions(&topics)
        .filter(|(key, each)| each.in_sync.contains(&id) && each.in_sync.len() <= least(&key.topic));
    let lasting = endangered.clone().find(|(key, each)| each.replicas.len() <= least(&key.topic));
    if let Some((first, _)) = lasting.clone().or_else(|| endangered.clone().next()) {
        let partitions = count(endangered.count(), "partition");
        let reason = format!("{partitions} would have too few replicas in sync to take writes, such as {first}");
        obstacles.push(Obstacle { reason, is_lasting: lasting.is_some() });
    }
    Ok(obstacles)
}
