//! The command line, which takes the common flags of `kafka-console-consumer` in their old and new spellings.

use std::path::PathBuf;

use ottla_cli::properties::{self, parse_pair};
use ottla_cli::{Failure, time};
use ottla_client::{Isolation, Start};

const EXAMPLES: &str = "Examples:
  ottla-console-consumer --topic poems
  ottla-console-consumer --topic poems --group readers
  ottla-console-consumer --topic poems --from-time '10m ago' --until-end --format json
  ottla-console-consumer --topic poems --from-beginning --property print.key=true --property key.separator=:";

#[derive(clap::Parser)]
#[command(name = "ottla-console-consumer", version, after_help = EXAMPLES)]
/// Prints each record of a topic as a line, until it is stopped.
pub struct Args {
    /// Brokers to start from; any one that runs is enough [default: localhost:9092]
    #[arg(long, value_name = "HOST:PORT,...", env = "OTTLA_BOOTSTRAP_SERVER")]
    bootstrap_server: Option<String>,
    #[arg(long)]
    pub topic: String,
    /// Share the topic with this group's other members, and go on where it left off
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    pub partition: Option<usize>,
    /// Start at the oldest record rather than with new ones; in a group, only where it has no offset
    #[arg(long, visible_alias = "earliest", group = "start")]
    from_beginning: bool,
    /// Start at earliest, latest or this offset of --partition
    #[arg(long, group = "start", requires = "partition", value_parser = parse_start)]
    offset: Option<Start>,
    /// Start at a time: 2026-12-25T08:00:00Z, '10m ago', or milliseconds since 1970
    #[arg(long, group = "start", value_name = "TIME", value_parser = time::parse)]
    pub from_time: Option<i64>,
    /// Start this many offsets before the end of each partition
    #[arg(long, group = "start", value_name = "N")]
    pub last: Option<u32>,
    /// Exit at the end that each partition had when the tool began
    #[arg(long)]
    pub until_end: bool,
    /// Exit after this many records
    #[arg(long, value_name = "N")]
    pub max_messages: Option<u64>,
    /// Exit when no record has come for this long; with 1 if a partition could not be read
    #[arg(long, value_name = "MS")]
    pub timeout_ms: Option<u64>,
    /// read_committed leaves out aborted transactions, and waits for open ones [default: read_uncommitted]
    #[arg(long, value_name = "LEVEL")]
    isolation_level: Option<String>,
    /// With json, each line is an object that the console producer reads back without loss
    #[arg(long, default_value = "text", value_parser = ["text", "json"], ignore_case = true, conflicts_with_all = ["key_separator", "property"])]
    pub format: String,
    /// Print each record's key and this before its value
    #[arg(long, value_name = "TEXT")]
    pub key_separator: Option<String>,
    /// How records are printed: print.timestamp, print.partition, print.offset, print.headers, print.key,
    /// print.value, key.separator, line.separator, headers.separator, null.literal
    #[arg(long, visible_alias = "formatter-property", value_name = "NAME=VALUE", value_parser = parse_pair)]
    pub property: Vec<(String, String)>,
    /// bootstrap.servers, client.id, group.id, auto.offset.reset or isolation.level; may repeat
    #[arg(long, visible_alias = "command-property", value_name = "NAME=VALUE", value_parser = parse_pair)]
    consumer_property: Vec<(String, String)>,
    /// A properties file of those settings
    #[arg(long = "consumer.config", visible_alias = "command-config", value_name = "FILE")]
    consumer_config: Option<PathBuf>,
}

/// What the flags and the settings come to.
pub struct Settings {
    pub bootstrap_servers: String,
    pub client_id: Option<String>,
    pub group: Option<String>,
    pub start: Start,
    pub isolation: Isolation,
}

fn parse_start(text: &str) -> Result<Start, &'static str> {
    match text.to_lowercase().as_str() {
        "earliest" => Ok(Start::Beginning),
        "latest" => Ok(Start::End),
        number => number
            .parse()
            .ok()
            .filter(|offset| *offset >= 0)
            .map(Start::Offset)
            .ok_or("give earliest, latest or an offset"),
    }
}

impl Args {
    pub fn settings(&self) -> Result<Settings, Failure> {
        let flags = [
            ("bootstrap.servers", &self.bootstrap_server),
            ("group.id", &self.group),
            ("isolation.level", &self.isolation_level),
        ];
        let given = properties::gather(self.consumer_config.as_deref(), &self.consumer_property)?;
        let mut reader = flags
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)))
            .fold(given, |all, (name, value)| all.set(name, value))
            .reader();
        let isolation = |level: &str| match level.replace('-', "_").as_str() {
            "read_uncommitted" => Some(Isolation::ReadUncommitted),
            "read_committed" => Some(Isolation::ReadCommitted),
            _ => None,
        };
        let reset = reader.parsed("auto.offset.reset", "earliest or latest", |text| {
            parse_start(text).ok().filter(|start| !matches!(start, Start::Offset(_)))
        })?;
        let settings = Settings {
            bootstrap_servers: reader.text("bootstrap.servers").unwrap_or_else(|| "localhost:9092".into()),
            client_id: reader.text("client.id"),
            group: reader.text("group.id"),
            start: self.offset.or(self.from_beginning.then_some(Start::Beginning)).or(reset).unwrap_or(Start::End),
            isolation: reader
                .parsed("isolation.level", "read_uncommitted or read_committed", isolation)?
                .unwrap_or(Isolation::ReadUncommitted),
        };
        reader.finish("console consumer")?;
        if settings.group.is_some()
            && (self.partition.is_some() || self.from_time.is_some() || self.last.is_some() || self.until_end)
        {
            let flags = "--partition, --from-time, --last and --until-end";
            return Err(Failure::new(format!(
                "{flags} do not go with a group; move its offsets with `ottla-admin group reset-offsets`"
            )));
        }
        Ok(settings)
    }
}
