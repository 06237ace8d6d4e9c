//! `ottla-admin consumer-groups`.

use clap::ArgGroup;

use crate::group;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("action").required(true))]
#[command(
    after_help = "Example:\n  ottla-admin consumer-groups --group readers --reset-offsets --to-earliest --all-topics --execute"
)]
pub struct ConsumerGroups {
    #[arg(long, group = "action", conflicts_with_all = ["name", "to", "topic", "all_topics", "execute", "dry_run"])]
    list: bool,
    #[arg(long, group = "action", requires = "name", conflicts_with_all = ["to", "topic", "all_topics", "execute", "dry_run"])]
    describe: bool,
    #[arg(long, group = "action", requires = "name", conflicts_with_all = ["to", "topic", "all_topics", "execute", "dry_run"])]
    delete: bool,
    #[arg(long, group = "action", requires_all = ["name", "topic"], conflicts_with_all = ["to", "execute", "dry_run"])]
    delete_offsets: bool,
    #[arg(long, group = "action", requires_all = ["name", "to"])]
    reset_offsets: bool,
    #[arg(long = "group")]
    name: Option<String>,
    /// With these or without, a description has the offsets, the members and the state
    #[arg(long, aliases = ["members", "state", "offsets"])]
    verbose: bool,
    /// Every topic that the group has offsets for, which is the default
    #[arg(long, conflicts_with = "topic")]
    all_topics: bool,
    /// Only show the plan, which is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
    #[command(flatten)]
    plan: group::Plan,
}

impl From<ConsumerGroups> for group::Verb {
    fn from(ConsumerGroups { delete, delete_offsets, reset_offsets, name, plan, .. }: ConsumerGroups) -> Self {
        match name {
            None => Self::List,
            Some(name) if delete => Self::Delete { name },
            Some(name) if delete_offsets => Self::DeleteOffsets { name, topic: plan.topic },
            Some(name) if reset_offsets => Self::ResetOffsets { name, plan },
            Some(name) => Self::Describe { name, watch: false },
        }
    }
}
