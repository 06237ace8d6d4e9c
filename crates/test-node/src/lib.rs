//! Internal: a one-node cluster in a process of its own. `cargo test --workspace` builds the binaries that it runs.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

const SETTINGS: [&str; 7] = [
    "disk.reserved.bytes=1048576",
    "broker.session.timeout.ms=60000",
    // Tests date their records in 1970.
    "log.retention.ms=-1",
    "group.min.session.timeout.ms=500",
    "group.consumer.heartbeat.interval.ms=100",
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
];

pub struct Node {
    process: Child,
    /// Of its first listener.
    pub address: String,
    /// What it printed of its ports.
    pub banner: Vec<String>,
    _folder: tempfile::TempDir,
}

fn program(name: &str) -> Command {
    let folder = Path::new(env!("OUT_DIR")).ancestors().find(|folder| folder.join(name).is_file());
    let mut command = Command::new(folder.expect("run `cargo build` first").join(name));
    command.env_clear();
    command
}

impl Node {
    pub fn start() -> Self {
        Self::start_with(&["--listen", "127.0.0.1:0"])
    }

    /// The flags must name its listeners.
    pub fn start_with(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let ports = ["--rpc-listen", "--http-listen"].into_iter().flat_map(|flag| [flag, "127.0.0.1:0"]);
        let mut command = program("ottla");
        command.args(flags).args(ports).args(SETTINGS.map(|setting| format!("--set={setting}")));
        command.args(["--log-level=error", "--data-dir"]).arg(folder.path());
        let mut process = command.stdout(Stdio::piped()).spawn().expect("the node starts");
        let lines = BufReader::new(process.stdout.take().expect("it is piped")).lines().map_while(Result::ok);
        let banner: Vec<_> = lines.take_while(|line| !line.starts_with("  data")).collect();
        let address = banner
            .iter()
            .find_map(|line| Some(line.split_once("Kafka clients")?.1.split_whitespace().next()?.to_owned()));
        Self { process, address: address.expect("the node says where it listens"), banner, _folder: folder }
    }

    pub fn write(&self, topic: &str, lines: &[&str]) {
        let mut command = program("ottla-console-producer");
        command.args(["--bootstrap-server", &self.address, "--topic", topic]);
        let mut producer = command.stdin(Stdio::piped()).spawn().expect("the producer starts");
        producer.stdin.take().expect("it is piped").write_all(lines.join("\n").as_bytes()).expect("it reads");
        assert!(producer.wait().is_ok_and(|status| status.success()));
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        let signal = if is_frozen { Signal::STOP } else { Signal::CONT };
        kill_process(Pid::from_child(&self.process), signal).expect("the node is this process's child");
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}
