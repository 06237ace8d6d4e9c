//! Internal: `ottla-admin`. Commands are a noun and then a verb, and each gives text or, with `--json`, JSON.

mod cluster;
mod group;
mod kafka_flags;
mod report;
mod topic;
mod transaction;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ottla_cli::{ClusterArgs, Failure};

#[derive(Parser)]
#[command(name = "ottla-admin", version, after_help = EXAMPLES)]
/// Manages an Ottla or Kafka cluster.
struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Print JSON rather than text
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    noun: Noun,
}

#[derive(Subcommand)]
enum Noun {
    /// Create, list, describe, alter or delete topics
    #[command(subcommand)]
    Topic(topic::Verb),
    /// List, describe or delete consumer groups, or move their offsets
    #[command(subcommand)]
    Group(group::Verb),
    /// List, describe or abort transactions
    #[command(subcommand)]
    Transaction(transaction::Verb),
    /// Describe the brokers and controllers
    #[command(subcommand)]
    Cluster(cluster::Verb),
    /// `topic`, with the flags of kafka-topics
    Topics(kafka_flags::Topics),
    /// `group`, with the flags of kafka-consumer-groups
    ConsumerGroups(kafka_flags::ConsumerGroups),
    /// A topic's settings, with the flags of kafka-configs
    Configs(kafka_flags::Configs),
}

const EXAMPLES: &str = "Examples:
  ottla-admin topic create poems --partitions 3 --replicas 3 --config retention.ms=86400000
  ottla-admin topic describe poems
  ottla-admin group describe readers --watch
  ottla-admin cluster describe --json";

pub fn main() -> ExitCode {
    ottla_cli::run(run(ottla_cli::parse_arguments()))
}

async fn run(args: Args) -> Result<(), Failure> {
    let client = args.cluster.connect().await?;
    let report = match args.noun {
        Noun::Topic(verb) => topic::run(&client, verb).await?,
        Noun::Group(verb) => group::run(&client, verb, args.json).await?,
        Noun::Transaction(verb) => transaction::run(&client, verb).await?,
        Noun::Topics(flags) => topic::run(&client, flags.into()).await?,
        Noun::Configs(flags) => topic::run(&client, flags.try_into()?).await?,
        Noun::ConsumerGroups(flags) => group::run(&client, flags.into(), args.json).await?,
        Noun::Cluster(verb) => cluster::run(&client, verb).await?,
    };
    Ok(report.print(args.json)?)
}
