//! `ottla-client` against a real node.

#![allow(clippy::unwrap_used)]

mod producer;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use ottla_client::admin::{NewTopic, OffsetAt};
use ottla_client::{Admin, Client, Config, ConsumedRecord, Consumer, Isolation, Start};

pub struct Node {
    process: Child,
    pub address: String,
    _folder: tempfile::TempDir,
}

impl Node {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ports = ["--listen", "--rpc-listen", "--http-listen"].into_iter().flat_map(|flag| [flag, "127.0.0.1:0"]);
        let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
        command
            .env_clear()
            .args(ports)
            .args(["--log-level=error", "--set=broker.session.timeout.ms=60000", "--data-dir"])
            .arg(folder.path());
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address =
            lines.find_map(|line| Some(line.unwrap().split_once("Kafka clients")?.1.trim().to_owned())).unwrap();
        Self { process, address, _folder: folder }
    }

    pub fn config(&self) -> Config {
        Config::new().set("bootstrap.servers", &self.address)
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.process), signal).unwrap();
    }

    pub async fn create(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let settings = settings.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let topic = NewTopic { name: name.into(), partitions: Some(partitions), replicas: None, settings };
        Admin::new(&Client::connect(&self.address).await.unwrap()).create_topic(&topic).await.unwrap();
    }

    /// The committed records of partition 0, once no transaction is open there.
    pub async fn read(&self, topic: &str) -> Vec<ConsumedRecord> {
        let client = Client::connect(&self.address).await.unwrap();
        let first = &client.partitions(topic).await.unwrap()[..1];
        let end =
            Admin::new(&client).offsets(first, OffsetAt::Latest, Default::default()).await[&first[0]].clone().unwrap();
        let (mut consumer, mut records) =
            (Consumer::new(&client, Start::Beginning, Isolation::ReadCommitted), Vec::new());
        consumer.assign(first[0].clone(), Start::Offset(0));
        while consumer.position(&first[0]) < Some(end) {
            records.extend(consumer.advance().await.unwrap());
        }
        records
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}
