//! Settings from a file and from flags, as Kafka's tools take them.

use std::io::Read;
use std::path::Path;

use ottla_client::Config;

use crate::Failure;

const MAX_FILE_BYTES: u64 = (1 << 20) + 1;

/// For clap. The value is kept exactly, since a separator may be a space.
pub fn parse_pair(pair: &str) -> Result<(String, String), &'static str> {
    pair.split_once('=').map(|(name, value)| (name.trim().to_lowercase(), value.into())).ok_or("write it as NAME=VALUE")
}

/// A tab is hard to type in a shell, so `\t` and its kin are understood.
pub fn unescape(text: &str) -> String {
    text.replace("\\t", "\t").replace("\\n", "\n")
}

/// The pairs win over the file.
pub fn gather(file: Option<&Path>, pairs: &[(String, String)]) -> Result<Config, Failure> {
    let read = |path: &Path| {
        let unreadable = |why: String| Failure::new(format!("cannot read {}: {why}", path.display()));
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
            .map_err(|error| unreadable(error.to_string()))?;
        Config::from_properties(&bytes).map_err(|error| unreadable(error.to_string()))
    };
    Ok(pairs
        .iter()
        .fold(file.map(read).transpose()?.unwrap_or_default(), |config, (name, value)| config.set(name, value)))
}
