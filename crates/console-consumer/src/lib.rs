//! Internal: `ottla-console-consumer`, which prints each record of a topic as a line.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use ottla_cli::{ClusterArgs, Failure};
use ottla_client::{ConsumedRecord, Consumer, Start};

#[derive(Parser)]
#[command(name = "ottla-console-consumer", version, after_help = EXAMPLES)]
/// Prints each record of a topic as a line, until it is stopped.
struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[arg(long)]
    topic: String,
    /// Start at the oldest record rather than with new ones
    #[arg(long)]
    from_beginning: bool,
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

const EXAMPLES: &str = "Examples:
  ottla-console-consumer --topic poems
  ottla-console-consumer --topic poems --from-beginning --max-messages 10";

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
    let mut consumer = Consumer::new(&client, start);
    partitions.into_iter().for_each(|partition| consumer.assign(partition, start));

    let mut interrupted = std::pin::pin!(ottla_cli::interrupted()?);
    let mut left = args.max_messages.unwrap_or(u64::MAX);
    while left > 0 {
        let records = tokio::select! {
            records = consumer.poll() => records?,
            () = tokio::time::sleep(args.timeout_ms.map_or(Duration::MAX, Duration::from_millis)) => match consumer.stalled().next() {
                Some((partition, error)) => return Err(Failure::new(format!("the output may be incomplete, because {partition} cannot be read: {error}"))),
                None => break,
            },
            () = &mut interrupted => break,
        };
        let wanted = &records[..records.len().min(left.try_into().unwrap_or(usize::MAX))];
        print(wanted, args.key_separator.as_deref())?;
        left -= wanted.len() as u64;
    }
    Ok(())
}

/// A null is printed as `null`, as Kafka's tool does.
fn print(records: &[ConsumedRecord], key_separator: Option<&str>) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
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
