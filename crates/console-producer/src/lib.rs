//! Internal: `ottla-console-producer`, which writes each line of its input as a record.

mod lines;

use std::collections::VecDeque;
use std::process::ExitCode;

use bytes::Bytes;
use clap::Parser;
use ottla_cli::{ClusterArgs, Failure};
use ottla_client::{Client, Codec, Delivery, Error, Producer, ProducerOptions, Record};

#[derive(Parser)]
#[command(name = "ottla-console-producer", version, after_help = EXAMPLES)]
/// Writes each line of standard input as a record. Exits 0 only when every line is acknowledged.
struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The topic; it is created on first use if the cluster allows that
    #[arg(long)]
    topic: String,
    /// Take what comes before this in each line as the key; lines with the same key stay in order
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = parse_codec)]
    compression_codec: Codec,
}

const EXAMPLES: &str = "Examples:
  echo 'so much depends' | ottla-console-producer --topic poems
  ottla-console-producer --topic positions --key-separator , --compression-codec zstd < positions.csv";

fn parse_codec(name: &str) -> Result<Codec, &'static str> {
    Codec::from_name(&name.to_lowercase()).ok_or("choose none, gzip, snappy, lz4 or zstd")
}

pub fn main() -> ExitCode {
    ottla_cli::run(produce(Args::parse()))
}

/// The lines that have been sent, in order, and how those that have finished fared.
#[derive(Default)]
struct Tally {
    sent: u64,
    pending: VecDeque<Delivery>,
    /// Before and after the first line that was sent and failed.
    acknowledged: u64,
    acknowledged_later: u64,
    has_refused_line: bool,
    first_failure: Option<String>,
}

impl Tally {
    /// Waits for the oldest pending line. Safe to cancel.
    async fn settle_one(&mut self) {
        let Some(oldest) = self.pending.front() else { return };
        match oldest.acknowledged().await {
            Ok(_) if self.has_refused_line => self.acknowledged_later += 1,
            Ok(_) => self.acknowledged += 1,
            Err(_) if self.has_refused_line => {}
            // Whatever else went wrong came after this line.
            Err(error) => {
                self.has_refused_line = true;
                self.first_failure = Some(format!("line {}: {error}", self.acknowledged + 1));
            }
        }
        self.pending.pop_front();
    }

    fn fail(&mut self, fault: String) {
        self.first_failure.get_or_insert(fault);
    }
}

async fn produce(args: Args) -> Result<(), Failure> {
    let client = args.cluster.connect().await?;
    let mut options = ProducerOptions::default();
    options.compression = args.compression_codec;
    let producer = Producer::start(&client, options).await?;
    let (mut groups, mut tally) = (lines::from_standard_input(), Tally::default());
    let mut interrupted = std::pin::pin!(ottla_cli::interrupted()?);

    let send_all = async {
        while tally.first_failure.is_none() {
            tokio::select! {
                biased;
                () = tally.settle_one(), if !tally.pending.is_empty() => {}
                group = groups.recv() => match group {
                    Some(Ok(lines)) => send(&args, &client, &producer, lines, &mut tally).await,
                    Some(Err(fault)) => tally.fail(fault),
                    None => break,
                },
            }
        }
    };
    tokio::select! {
        () = send_all => {}
        () = &mut interrupted => tally.fail("interrupted".into()),
    }
    let settle_all = async {
        while !tally.pending.is_empty() {
            tally.settle_one().await;
        }
    };
    let interrupted_again = ottla_cli::interrupted()?;
    tokio::select! {
        () = settle_all => {}
        () = interrupted_again => tally.fail("interrupted".into()),
    }
    let Some(fault) = tally.first_failure else { return Ok(()) };
    let later = match tally.acknowledged_later {
        0 => String::new(),
        count => format!(", and {count} after it that were already on their way"),
    };
    Err(Failure::new(format!("{fault} (lines written: {}{later})", tally.acknowledged)))
}

async fn send(args: &Args, client: &Client, producer: &Producer, lines: Vec<Bytes>, tally: &mut Tally) {
    for line in lines {
        let sent = match record(line, args.key_separator.as_deref()) {
            Ok(record) => producer.send(&args.topic, record).await,
            Err(error) => Err(error),
        };
        match sent {
            Ok(delivery) => tally.pending.push_back(delivery),
            Err(error) => {
                if let Failure::Message(fault) = ottla_cli::explain_topic(client, &args.topic, error).await {
                    tally.fail(format!("line {}: {fault}", tally.sent + 1));
                }
                return;
            }
        }
        tally.sent += 1;
    }
}

fn record(line: Bytes, key_separator: Option<&str>) -> Result<Record, Error> {
    let Some(separator) = key_separator.filter(|_| !line.is_empty()) else { return Ok(Record::new(line)) };
    let found = line.windows(separator.len()).position(|window| window == separator.as_bytes());
    let at = found.ok_or_else(|| Error::Invalid(format!("it has no {separator:?} to end its key")))?;
    Ok(Record::new(line.slice(at + separator.len()..)).with_key(line.slice(..at)))
}
