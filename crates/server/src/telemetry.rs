//! The node's log, on standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Libraries speak only of errors, unless the level is `debug` or finer.
pub fn start_logging(level: Level) {
    let others = if level >= Level::DEBUG { Level::INFO } else { Level::ERROR };
    let filter = Targets::new().with_target("ottla", level).with_default(others);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}
