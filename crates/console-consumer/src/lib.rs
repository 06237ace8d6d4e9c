//! Internal: `ottla-console-consumer`, which prints each record of a topic as a line.

mod args;
mod format;
mod source;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use ottla_cli::Failure;
use ottla_client::{Client, Offsets};

use crate::args::Args;
use crate::format::Format;
use crate::source::Source;

const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
/// After Ctrl-C, records that are being printed get this long. If nobody reads them, they stay uncommitted.
const LAST_PRINT_TIMEOUT: Duration = Duration::from_secs(1);

pub fn main() -> ExitCode {
    ottla_cli::run(consume(Args::parse()))
}

async fn consume(args: Args) -> Result<(), Failure> {
    let (format, settings) = (Arc::new(Format::new(&args)?), args.settings()?);
    let client = Client::connect_as(&settings.bootstrap_servers, settings.client_id.as_deref())
        .await
        .map_err(ottla_cli::explain_connecting)?;
    let mut source = Source::open(&client, &args, &settings).await?;
    let copied = copy(&args, &format, &mut source).await;
    if let Source::InGroup(member) = source {
        // If the coordinator cannot be told, the session runs out by itself.
        drop(tokio::time::timeout(LEAVE_TIMEOUT, member.leave()).await);
    }
    copied
}

/// Commits records only once they have been written out.
async fn copy(args: &Args, format: &Arc<Format>, source: &mut Source) -> Result<(), Failure> {
    let mut interrupted = std::pin::pin!(ottla_cli::interrupted()?);
    let mut left = args.max_messages.unwrap_or(u64::MAX);
    while left > 0 {
        let mut records = tokio::select! {
            biased;
            () = &mut interrupted => break,
            records = source.poll() => records?,
            () = tokio::time::sleep(args.timeout_ms.map_or(Duration::MAX, Duration::from_millis)) => return source.check_complete(),
        };
        if records.is_empty() {
            break;
        }
        records.truncate(left.try_into().unwrap_or(usize::MAX));
        left -= records.len() as u64;
        let lasts = records.chunk_by(|a, b| a.partition == b.partition).filter_map(|same| same.last());
        let printed: Offsets = lasts.map(|last| (last.partition.clone(), last.offset + 1)).collect();

        // On another thread, so that heartbeats go on while the reader is slow.
        let format = format.clone();
        let mut printing = tokio::task::spawn_blocking(move || format.print(&records));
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
