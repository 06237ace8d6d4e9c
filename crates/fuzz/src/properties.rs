//! A settings file is read or refused, and how it was saved makes no difference.

use fastrand::Rng;
use ottla_metadata::settings::{CATALOGUE, TopicSettings};
use ottla_protocol::properties;
use ottla_server::{Config, NodeArgs};

use crate::mutate::{among, mutate};

#[rustfmt::skip]
const VALUES: &[&str] = &[
    "", "0", "1", "-1", "2147483647", "9223372036854775807", "-9223372036854775808", "1e999", "0.5", "NaN", "TRUE",
    "compact,delete", "PLAINTEXT://:9092", "A://[::1]:1,B://b:65536", "CONTROLLER://c:9093", "1@a:1,2@b:2", "@:", ",,",
    "broker,controller", "A:PLAINTEXT", "\\u00e9\\ud83d", "\\u12", "a\\\n  b", "é", "/tmp/a", "\"quoted\"",
];

pub fn cases() -> impl FnMut(&mut Rng) {
    let file = tempfile::NamedTempFile::new().expect("there is a temporary folder");
    move |random| {
        let mut line = || {
            let setting = among(random, CATALOGUE);
            let name =
                *among(random, &[setting.name, setting.name, setting.name, "log.retention.hours", "listeners", "# a"]);
            format!("{name}{}{}\n", among(random, &["=", " = ", ":", " "]), among(random, VALUES))
        };
        let text = [line(), line()].concat();
        let as_saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(properties::parse(as_saved.as_bytes()), properties::parse(text.as_bytes()));

        let mut bytes = text.into_bytes();
        if random.bool() {
            mutate(random, &mut bytes);
        }
        std::fs::write(file.path(), bytes).expect("the file is writable");
        match Config::load(&NodeArgs { config: Some(file.path().into()), ..NodeArgs::default() }, std::iter::empty()) {
            Ok(config) => {
                TopicSettings::resolve(config.layers());
                ottla_groups::Settings::resolve(config.layers());
                ottla_transactions::Settings::resolve(config.layers());
            }
            Err(refusal) => assert!(!refusal.0.is_empty()),
        }
    }
}
