//! Internal: `ottla-console-consumer`, which prints each record of a topic as a line.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use ottla_cli::{ClusterArgs, Failure};
use ottla_client::{ConsumedRecord, Consumer, GroupConsumer, Isolation, Offsets, Start};

#[derive(Parser)]
#[command(name = "ottla-console-consumer", version, after_help = EXAMPLES)]
/// Prints each record of a topic as a line, until it is stopped.
struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[arg(long)]
    topic: String,
    /// Share the topic with this group's other members, and go on where it left off
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Start at the oldest record rather than with new ones; in a group, only where it has no offset
    #[arg(long)]
    from_beginning: bool,
    /// read_committed leaves out aborted transactions, and waits for open ones
    #[arg(long, value_name = "LEVEL", default_value = "read_uncommitted", value_parser = parse_isolation)]
    isolation_level: Isolation,
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Exit when no record has come for this long; with 1 if a partition could not be read
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Print each record's key and this before its value
    #[arg(long, value_name = "TEXT")]
    key_separator: Option<String>,
}

const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
/// After Ctrl-C, records that are being printed get this long. If nobody reads them, they stay uncommitted.
const LAST_PRINT_TIMEOUT: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "Examples:
  ottla-console-consumer --topic poems
  ottla-console-consumer --topic poems --from-beginning --max-messages 10
  ottla-console-consumer --topic poems --group readers";

fn parse_isolation(name: &str) -> Result<Isolation, &'static str> {
    match name.to_lowercase().replace('-', "_").as_str() {
        "read_uncommitted" => Ok(Isolation::ReadUncommitted),
        "read_committed" => Ok(Isolation::ReadCommitted),
        _ => Err("choose read_uncommitted or read_committed"),
    }
}

pub fn main() -> ExitCode {
    ottla_cli::run(consume(Args::parse()))
}

async fn consume(args: Args) -> Result<(), Failure> {
    let client = args.cluster.connect().await?;
    let partitions = match client.partitions(&args.topic).await {
        Ok(partitions) => partitions,
        Err(error) => return Err(ottla_cli::explain_topic(&client, &args.topic, error).await),
    };
    let start = if args.from_beginning { Start::Beginning } else { Start::End };
    let Some(group) = &args.group else {
        let mut consumer = Consumer::new(&client, start, args.isolation_level);
        partitions.into_iter().for_each(|partition| consumer.assign(partition, start));
        return copy(&args, &mut Source::Alone(consumer)).await;
    };
    let mut source = Source::InGroup(GroupConsumer::join(&client, group, &[&args.topic], start, args.isolation_level));
    let copied = copy(&args, &mut source).await;
    if let Source::InGroup(member) = source {
        // If the coordinator cannot be told, the session runs out by itself.
        drop(tokio::time::timeout(LEAVE_TIMEOUT, member.leave()).await);
    }
    copied
}

enum Source {
    Alone(Consumer),
    InGroup(GroupConsumer),
}

impl Source {
    async fn poll(&mut self) -> ottla_client::Result<Vec<ConsumedRecord>> {
        match self {
            Self::Alone(consumer) => consumer.poll().await,
            Self::InGroup(member) => member.poll().await,
        }
    }

    fn check_complete(&self) -> Result<(), Failure> {
        let stalled = match self {
            Self::Alone(consumer) => consumer.stalled().next(),
            Self::InGroup(member) => member.stalled().next(),
        };
        stalled.map_or(Ok(()), |(partition, error)| {
            Err(Failure::new(format!("the output may be incomplete, because {partition} cannot be read: {error}")))
        })
    }
}

/// Commits records only once they have been written out.
async fn copy(args: &Args, source: &mut Source) -> Result<(), Failure> {
    let mut interrupted = std::pin::pin!(ottla_cli::interrupted()?);
    let mut left = args.max_messages.unwrap_or(u64::MAX);
    while left > 0 {
        let mut records = tokio::select! {
            biased;
            () = &mut interrupted => break,
            records = source.poll() => records?,
            () = tokio::time::sleep(args.timeout_ms.map_or(Duration::MAX, Duration::from_millis)) => return source.check_complete(),
        };
        records.truncate(left.try_into().unwrap_or(usize::MAX));
        left -= records.len() as u64;
        let lasts = records.chunk_by(|a, b| a.partition == b.partition).filter_map(|same| same.last());
        let printed: Offsets = lasts.map(|last| (last.partition.clone(), last.offset + 1)).collect();

        // On another thread, so that heartbeats go on while the reader is slow.
        let key_separator = args.key_separator.clone();
        let mut printing = tokio::task::spawn_blocking(move || print(&records, key_separator.as_deref()));
        let result = tokio::select! {
            result = &mut printing => result,
            () = &mut interrupted => {
                left = 0;
                tokio::time::timeout(LAST_PRINT_TIMEOUT, printing).await.map_err(|_| Failure::Unwanted)?
            }
        };
        result.map_err(Failure::new)??;
        if let Source::InGroup(member) = source {
            member.commit(&printed).await?;
        }
    }
    Ok(())
}

/// A null is printed as `null`, as Kafka's tool does.
fn print(records: &[ConsumedRecord], key_separator: Option<&str>) -> io::Result<()> {
    // Not through the standard handle, whose lock the exit would wait for.
    let mut output = BufWriter::with_capacity(64 << 10, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    for record in records {
        if let Some(separator) = key_separator {
            output.write_all(record.key.as_deref().unwrap_or(b"null"))?;
            output.write_all(separator.as_bytes())?;
        }
        output.write_all(record.value.as_deref().unwrap_or(b"null"))?;
        output.write_all(b"\n")?;
    }
    output.flush()
}
