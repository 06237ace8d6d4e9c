//! Internal: what the command-line tools share. Data goes to standard output, and all else to standard error.

pub mod json_lines;
pub mod properties;
pub mod time;

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use ottla_client::{Admin, Client, Error, ErrorCode};
pub use ottla_protocol::properties::similar;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Debug, clap::Args)]
pub struct ClusterArgs {
    /// Brokers to start from; any one that runs is enough
    #[arg(
        long,
        value_name = "HOST:PORT,...",
        env = "OTTLA_BOOTSTRAP_SERVER",
        default_value = "localhost:9092",
        global = true
    )]
    pub bootstrap_server: String,
}

impl ClusterArgs {
    pub async fn connect(&self) -> Result<Client, Failure> {
        Client::connect(&self.bootstrap_server).await.map_err(explain_connecting)
    }
}

/// Adds the way out to an error from a first connection.
pub fn explain_connecting(error: Error) -> Failure {
    match error {
        Error::Unreachable { ref reason, .. } if reason.contains("closed") => Failure::new(format!(
            "{error}; that is not a Kafka port, or the node is waiting for other voters and its log says which"
        )),
        Error::Unreachable { .. } => {
            Failure::new(format!("{error}; start a node, or name a running one with --bootstrap-server"))
        }
        other => other.into(),
    }
}

/// Why a tool ends early.
#[derive(Debug)]
pub enum Failure {
    /// One sentence for the user.
    Message(String),
    /// Whoever read the output has gone, as `head` does, or has pressed Ctrl-C. That is no error.
    Unwanted,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self::Message(message.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error)
    }
}

/// For errors in writing the output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::Unwanted
        } else {
            Self::new(format!("cannot write the output: {error}"))
        }
    }
}

/// The whole of a tool's `main`.
pub fn run(tool: impl Future<Output = Result<(), Failure>>) -> ExitCode {
    let warnings = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).without_time().with_target(false);
    warnings.with_writer(io::stderr).init();
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::new).and_then(|runtime| {
            let result = runtime.block_on(tool);
            // A name lookup that hangs must not keep the tool from ending.
            runtime.shutdown_background();
            result
        });
    match result {
        Ok(()) | Err(Failure::Unwanted) => ExitCode::SUCCESS,
        Err(Failure::Message(message)) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

/// Resolves on Ctrl-C or SIGTERM. From this call on, they no longer end the process by themselves.
pub fn interrupted() -> Result<impl Future<Output = ()>, Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::new(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Adds the way out to an error about a topic that does not exist.
pub async fn explain_topic(client: &Client, topic: &str, error: Error) -> Failure {
    if error.code() != Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) {
        return error.into();
    }
    let topics = Admin::new(client).topics().await.unwrap_or_default();
    match similar(topic, topics.iter().map(|topic| topic.name.as_str()).filter(|name| *name != topic)) {
        Some(meant) => Failure::new(format!("{error}; did you mean {meant}?")),
        None => Failure::new(format!("{error}; `ottla-admin topic list` shows those that exist")),
    }
}
