//! Internal: `ottla-console-producer`, which writes each line of its input as a record.

mod args;
mod encoding;
mod format;
mod lines;

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use ottla_cli::Failure;
use ottla_client::{Delivery, Producer};

use crate::args::Args;
use crate::encoding::Encoding;
use crate::format::Format;

/// Reading pauses beyond this. More would take memory and add no speed.
const MAX_PENDING_LINES: usize = 65_536;
/// After so long a pause, batches go without waiting for `linger.ms`.
const MAX_PAUSE: Duration = Duration::from_millis(50);

pub fn main() -> ExitCode {
    ottla_cli::run(produce(ottla_cli::parse_arguments()))
}

/// The lines that are on their way, in order, and how those that have finished fared.
#[derive(Default)]
struct Tally {
    line: u64,
    pending: VecDeque<(u64, Delivery)>,
    /// Before and after the first line that was sent and failed.
    acknowledged: u64,
    acknowledged_later: u64,
    has_refused_line: bool,
    first_failure: Option<String>,
}

impl Tally {
    /// Waits for the oldest pending line, and counts all that have finished by then. Safe to cancel.
    async fn settle(&mut self) {
        if let Some((_, oldest)) = self.pending.front() {
            drop(oldest.outcome().await);
        }
        while let Some((line, outcome)) =
            self.pending.front().and_then(|(line, delivery)| Some((*line, delivery.outcome_if_known()?)))
        {
            match outcome {
                Ok(_) if self.has_refused_line => self.acknowledged_later += 1,
                Ok(_) => self.acknowledged += 1,
                Err(_) if self.has_refused_line => {}
                // Whatever else went wrong came after this line.
                Err(error) => {
                    (self.has_refused_line, self.first_failure) = (true, Some(format!("line {line}: {error}")))
                }
            }
            self.pending.pop_front();
        }
    }

    fn fail(&mut self, fault: String) {
        self.first_failure.get_or_insert(fault);
    }

    fn verdict(self) -> Result<(), Failure> {
        let Some(fault) = self.first_failure else { return Ok(()) };
        let later = match self.acknowledged_later {
            0 => String::new(),
            count => format!(", and {count} after it that were already on their way"),
        };
        Err(Failure::new(format!("{fault} (lines written: {}{later})", self.acknowledged)))
    }
}

async fn produce(args: Args) -> Result<(), Failure> {
    let (format, mut config) = (Format::new(&args)?, args.config()?);
    let registry = args.registry.open(&mut config)?;
    let (mut groups, progress) = lines::read_in_background(args.file.as_deref()).map_err(Failure::new)?;
    let producer = Producer::connect(&config).await.map_err(ottla_cli::explain_connecting)?;
    let encoding = Encoding::new(&args, &registry).await?;
    let (mut tally, interrupted) = (Tally::default(), ottla_cli::interrupted()?);

    let send_all = async {
        while tally.first_failure.is_none() {
            let is_paused = tally.pending.len() >= MAX_PENDING_LINES;
            let hurry = async {
                tokio::time::sleep(MAX_PAUSE).await;
                producer.flush().await;
            };
            tokio::select! {
                biased;
                () = tally.settle(), if !tally.pending.is_empty() => {}
                () = hurry, if is_paused => {}
                group = groups.recv(), if !is_paused => match group {
                    Some(Ok(lines)) => send(&args, &format, &encoding, &producer, lines, &mut tally).await,
                    Some(Err(fault)) => tally.fail(fault),
                    None => break,
                },
            }
        }
    };
    tokio::select! {
        () = send_all => {}
        () = interrupted => tally.fail("interrupted".into()),
    }
    let settle_all = async {
        producer.flush().await;
        tally.settle().await;
    };
    tokio::select! {
        () = settle_all => {}
        () = ottla_cli::interrupted()? => tally.fail("interrupted".into()),
    }
    progress.finish_and_clear();
    if tally.first_failure.is_none() && io::stderr().is_terminal() {
        drop(writeln!(io::stderr(), "lines written: {}", tally.acknowledged));
    }
    tally.verdict()
}

async fn send(
    args: &Args,
    format: &Format,
    encoding: &Encoding,
    producer: &Producer,
    lines: Vec<Bytes>,
    tally: &mut Tally,
) {
    for line in lines {
        tally.line += 1;
        let sent =
            match format.record(&args.topic, line).and_then(|record| record.map(|it| encoding.apply(it)).transpose()) {
                Ok(Some(record)) => producer.send(record).await,
                Ok(None) => continue,
                Err(fault) => return tally.fail(format!("line {}: {fault}", tally.line)),
            };
        match sent {
            Ok(delivery) => tally.pending.push_back((tally.line, delivery)),
            Err(error) => {
                let Failure::Message(fault) = ottla_cli::explain_topic(producer.client(), &args.topic, error).await
                else {
                    return;
                };
                return tally.fail(format!("line {}: {fault}", tally.line));
            }
        }
        if args.sync {
            producer.flush().await;
            tally.settle().await;
        }
        if tally.first_failure.is_some() {
            return;
        }
    }
}
