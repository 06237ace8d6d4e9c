//! Settings by Kafka's names.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use ottla_protocol::properties;

use crate::{Error, Result};

/// Settings for a client. Whatever reads them refuses a name that it does not know, and suggests the nearest.
///
/// ```
/// let config = ottla_client::Config::new().set("bootstrap.servers", "localhost:9092").set("linger.ms", 20);
/// assert_eq!(config.get("linger.ms"), Some("20"));
/// ```
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn new() -> Self {
        Self::default()
    }

    /// The content of a Java properties file.
    pub fn from_properties(bytes: &[u8]) -> Result<Self> {
        let parsed = properties::parse(bytes).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self(parsed.into_iter().map(|property| (property.name, property.value)).collect()))
    }

    #[must_use]
    pub fn set(mut self, name: &str, value: impl Display) -> Self {
        self.0.insert(name.trim().to_lowercase(), value.to_string().trim().to_owned());
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// For a program with settings of its own: takes them out one by one, then refuses what is left.
    pub fn reader(&self) -> ConfigReader {
        ConfigReader { left: self.clone(), known: Vec::new() }
    }
}

pub struct ConfigReader {
    left: Config,
    known: Vec<&'static str>,
}

impl ConfigReader {
    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.left.remove(name)
    }

    /// `expected` completes the sentence "it must be".
    pub fn parsed<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = |value: &str| Error::Invalid(format!("{name} must be {expected}, not {value:?}"));
        self.text(name).map(|value| parse(&value.to_lowercase()).ok_or_else(|| wrong(&value))).transpose()
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.parsed(name, "true or false", |value| value.parse().ok())
    }

    pub fn number(&mut self, name: &'static str, default: usize, range: RangeInclusive<usize>) -> Result<usize> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        Ok(self
            .parsed(name, &expected, |value| value.parse().ok().filter(|number| range.contains(number)))?
            .unwrap_or(default))
    }

    pub fn duration(&mut self, name: &'static str, default_ms: usize) -> Result<Duration> {
        self.number(name, default_ms, 0..=i32::MAX as usize)
            .map(|milliseconds| Duration::from_millis(milliseconds as u64))
    }

    /// Fails if a name was given that nothing asked for. `owner` is a word such as "producer".
    pub fn finish(self, owner: &str) -> Result<()> {
        let Some(unknown) = self.left.0.keys().next() else { return Ok(()) };
        let hint = match properties::nearest(unknown, self.known) {
            _ if unknown.ends_with("serializer") => "; remove it, since types choose their own serializers".to_owned(),
            _ if ["security.", "sasl.", "ssl."].iter().any(|prefix| unknown.starts_with(prefix)) => {
                "; only plain connections are made".to_owned()
            }
            nearest => nearest.map(|known| format!("; did you mean {known}?")).unwrap_or_default(),
        };
        Err(Error::Invalid(format!("there is no {owner} setting {unknown:?}{hint}")))
    }
}
