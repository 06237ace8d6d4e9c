//! Internal: `ottla-admin`. Commands are a noun and then a verb, and each gives text or, with `--json`, JSON.

mod cluster;
mod group;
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
}

const EXAMPLES: &str = "Examples:
  ottla-admin topic create poems --partitions 3 --replicas 3 --config retention.ms=86400000
  ottla-admin topic describe poems
  ottla-admin group describe readers --watch
  ottla-admin cluster describe --json";

pub fn main() -> ExitCode {
    ottla_cli::run(run(Args::parse()))
}

async fn run(args: Args) -> Result<(), Failure> {
    let client = args.cluster.connect().await?;
    let report = match args.noun {
        Noun::Topic(verb) => topic::run(&client, verb).await?,
        Noun::Group(verb) => group::run(&client, verb, args.json).await?,
        Noun::Transaction(verb) => transaction::run(&client, verb).await?,
        Noun::Cluster(verb) => cluster::run(&client, verb).await?,
    };
    Ok(report.print(args.json)?)
}
