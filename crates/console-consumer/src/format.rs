//! From a record to a line. The text form is that of Kafka's tool.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use bytes::Bytes;
use ottla_cli::properties::unescape;
use ottla_cli::{Failure, json_lines};
use ottla_client::{Config, ConsumedRecord};

use crate::args::Args;

#[derive(Clone, Copy)]
pub enum Field {
    Timestamp,
    Partition,
    Offset,
    Headers,
    Key,
    Value,
}

/// In the order in which they are printed.
const FIELDS: [(&str, Field); 6] = [
    ("print.timestamp", Field::Timestamp),
    ("print.partition", Field::Partition),
    ("print.offset", Field::Offset),
    ("print.headers", Field::Headers),
    ("print.key", Field::Key),
    ("print.value", Field::Value),
];

pub enum Format {
    Json,
    Text { fields: Vec<Field>, between_fields: String, between_headers: String, ending: String, null: String },
}

impl Format {
    pub fn new(args: &Args) -> Result<Self, Failure> {
        if args.format.eq_ignore_ascii_case("json") {
            return Ok(Self::Json);
        }
        let (mut reader, mut fields) =
            (args.property.iter().fold(Config::new(), |all, (name, value)| all.set(name, value)).reader(), Vec::new());
        for (name, field) in FIELDS {
            let default = matches!(field, Field::Value) || matches!(field, Field::Key) && args.key_separator.is_some();
            fields.extend(reader.flag(name)?.unwrap_or(default).then_some(field));
        }
        // From the flags themselves, since a setting's value is trimmed and a separator may be a space.
        let mut text = |name, default: &str| {
            reader.text(name);
            unescape(args.property.iter().rfind(|(given, _)| given == name).map_or(default, |(_, value)| value))
        };
        let between_fields = text("key.separator", args.key_separator.as_deref().unwrap_or("\t"));
        let (between_headers, ending, null) =
            (text("headers.separator", ","), text("line.separator", "\n"), text("null.literal", "null"));
        reader.finish("--property")?;
        Ok(Self::Text { fields, between_fields, between_headers, ending, null })
    }

    pub fn print(&self, records: &[ConsumedRecord]) -> io::Result<()> {
        // Not through the standard handle, whose lock the exit would wait for.
        let mut output = BufWriter::with_capacity(64 << 10, File::from(io::stdout().as_fd().try_clone_to_owned()?));
        records.iter().try_for_each(|record| self.write(&mut output, record))?;
        output.flush()
    }

    fn write(&self, output: &mut impl Write, record: &ConsumedRecord) -> io::Result<()> {
        let Self::Text { fields, between_fields, between_headers, ending, null } = self else {
            return writeln!(output, "{}", json_lines::write(record));
        };
        let bytes =
            |output: &mut dyn Write, part: &Option<Bytes>| output.write_all(part.as_deref().unwrap_or(null.as_bytes()));
        for (position, field) in fields.iter().enumerate() {
            output.write_all(if position > 0 { between_fields.as_bytes() } else { b"" })?;
            match field {
                Field::Timestamp if record.timestamp < 0 => write!(output, "NO_TIMESTAMP"),
                Field::Timestamp => write!(
                    output,
                    "{}:{}",
                    if record.has_log_append_time { "LogAppendTime" } else { "CreateTime" },
                    record.timestamp
                ),
                Field::Partition => write!(output, "Partition:{}", record.partition.partition),
                Field::Offset => write!(output, "Offset:{}", record.offset),
                Field::Headers if record.headers.is_empty() => write!(output, "NO_HEADERS"),
                Field::Headers => record.headers.iter().enumerate().try_for_each(|(position, (name, value))| {
                    write!(output, "{}{name}:", if position > 0 { between_headers } else { "" })
                        .and_then(|()| bytes(output, value))
                }),
                Field::Key => bytes(output, &record.key),
                Field::Value => bytes(output, &record.value),
            }?;
        }
        output.write_all(ending.as_bytes())
    }
}
