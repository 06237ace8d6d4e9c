//! The flags of `kafka-topics`, `kafka-consumer-groups` and `kafka-configs`, mapped onto the noun-verb commands.

use clap::{ArgGroup, value_parser};
use ottla_cli::Failure;
use ottla_cli::properties::parse_pair;

use crate::{group, topic};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("action").required(true))]
#[command(after_help = "Example:\n  ottla-admin topics --create --topic poems --partitions 3 --replication-factor 3")]
pub struct Topics {
    #[arg(long, group = "action", requires = "topic")]
    create: bool,
    #[arg(long, group = "action", conflicts_with = "topic")]
    list: bool,
    /// Without --topic, the same as --list
    #[arg(long, group = "action")]
    describe: bool,
    #[arg(long, group = "action", requires_all = ["topic", "partitions"])]
    alter: bool,
    #[arg(long, group = "action", requires = "topic")]
    delete: bool,
    /// One name, not a pattern
    #[arg(long)]
    topic: Option<String>,
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..), conflicts_with_all = ["list", "describe", "delete"])]
    partitions: Option<i32>,
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..), conflicts_with_all = ["list", "describe", "alter", "delete"])]
    replication_factor: Option<i16>,
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_pair, conflicts_with_all = ["list", "describe", "delete"])]
    config: Vec<(String, String)>,
    #[arg(long, conflicts_with_all = ["list", "describe", "alter", "delete"])]
    if_not_exists: bool,
    #[arg(long, conflicts_with = "topic")]
    exclude_internal: bool,
}

impl From<Topics> for topic::Verb {
    fn from(
        Topics {
            create,
            alter,
            delete,
            topic,
            partitions,
            replication_factor,
            config,
            if_not_exists,
            exclude_internal,
            ..
        }: Topics,
    ) -> Self {
        match topic {
            None => Self::List { internal: !exclude_internal },
            Some(name) if create => {
                Self::Create { name, partitions, replicas: replication_factor, config, if_not_exists }
            }
            Some(name) if alter => Self::Alter { name, partitions, config, delete_config: Vec::new() },
            Some(name) if delete => Self::Delete { name },
            Some(name) => Self::Describe { name },
        }
    }
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("action").required(true))]
#[command(
    after_help = "Example:\n  ottla-admin configs --alter --entity-type topics --entity-name poems --add-config retention.ms=1000"
)]
pub struct Configs {
    #[arg(long, group = "action", conflicts_with_all = ["add_config", "delete_config"])]
    describe: bool,
    #[arg(long, group = "action")]
    alter: bool,
    #[arg(long, value_parser = ["topics"])]
    entity_type: Option<String>,
    #[arg(long, visible_alias = "topic", value_name = "TOPIC")]
    entity_name: String,
    /// Comma-separated; put a value that has commas in [brackets]
    #[arg(long, value_name = "NAME=VALUE,...")]
    add_config: Option<String>,
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    delete_config: Vec<String>,
}

impl TryFrom<Configs> for topic::Verb {
    type Error = Failure;

    fn try_from(
        Configs { describe, entity_name: name, add_config, delete_config, .. }: Configs,
    ) -> Result<Self, Failure> {
        if describe {
            return Ok(Self::Describe { name });
        }
        if add_config.is_none() && delete_config.is_empty() {
            return Err(Failure::new("--alter needs --add-config or --delete-config"));
        }
        let mut is_bracketed = false;
        let ends_a_pair = |letter| {
            is_bracketed = letter == '[' || is_bracketed && letter != ']';
            letter == ',' && !is_bracketed
        };
        let pair = |text: &str| {
            parse_pair(&text.replace(['[', ']'], ""))
                .map_err(|fault| Failure::new(format!("--add-config has {text:?}; {fault}")))
        };
        let config = add_config
            .as_deref()
            .map(|all| all.split(ends_a_pair).map(pair).collect())
            .transpose()?
            .unwrap_or_default();
        Ok(Self::Alter { name, partitions: None, config, delete_config })
    }
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("action").required(true))]
#[command(
    after_help = "Example:\n  ottla-admin consumer-groups --group readers --reset-offsets --to-earliest --all-topics --execute"
)]
pub struct ConsumerGroups {
    #[arg(long, group = "action", conflicts_with_all = ["name", "to"])]
    list: bool,
    #[arg(long, group = "action", requires = "name", conflicts_with = "to")]
    describe: bool,
    #[arg(long, group = "action", requires = "name", conflicts_with = "to")]
    delete: bool,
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
    fn from(ConsumerGroups { delete, reset_offsets, name, plan, .. }: ConsumerGroups) -> Self {
        match name {
            None => Self::List,
            Some(name) if delete => Self::Delete { name },
            Some(name) if reset_offsets => Self::ResetOffsets { name, plan },
            Some(name) => Self::Describe { name, watch: false },
        }
    }
}
