//! A real node in a process of its own, which is this program again. So it is built with the same checks.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use tempfile::TempDir;

pub const ROLE_VARIABLE: &str = "FUZZ_AS_NODE";
const SETTINGS: &[&str] = &[
    "offsets.topic.num.partitions=1",
    "transaction.state.log.num.partitions=1",
    "metadata.log.max.record.bytes.between.snapshots=3000",
    "group.min.session.timeout.ms=1",
    "log.retention.check.interval.ms=20",
    "log.cleaner.backoff.ms=20",
    "log.segment.bytes=1024",
    "scrub.interval.ms=500",
];

pub struct Node {
    pub address: String,
    process: Child,
    lines: mpsc::Receiver<String>,
    folder: TempDir,
}

impl Node {
    pub fn start() -> Self {
        Self::start_in(tempfile::tempdir().expect("there is a temporary folder"))
    }

    pub fn start_in(folder: TempDir) -> Self {
        let (output, input) = std::io::pipe().expect("there are descriptors");
        let process = Command::new(std::env::current_exe().expect("this program has a path"))
            .env(ROLE_VARIABLE, "1")
            .args(["--listen", "--rpc-listen", "--http-listen"].iter().flat_map(|flag| [flag, "127.0.0.1:0"]))
            .args(SETTINGS.iter().flat_map(|setting| ["--set", setting]))
            .args(["--log-level", "error", "--data-dir"])
            .arg(folder.path())
            .stdin(Stdio::null())
            .stdout(input.try_clone().expect("there are descriptors"))
            .stderr(input)
            .spawn()
            .expect("this program can be run");
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut said = lines.iter().inspect(|line| assert!(!line.contains("panicked"), "{line}"));
        let address = said.find_map(|line| Some(line.split_once("Kafka clients")?.1.trim().to_owned()));
        Self { address: address.expect("the node starts"), process, lines, folder }
    }

    /// A panic ends this program without dropping anything, so the node must be gone before it.
    pub fn fail(&mut self, why: &str) -> ! {
        _ = (self.process.kill(), self.process.wait());
        panic!("{why}\n{}", self.lines.iter().collect::<Vec<_>>().join("\n"))
    }

    /// With a kill. Fails if the node had ended by itself, or has found its own files damaged.
    pub fn stop(mut self) -> TempDir {
        if !matches!(self.process.try_wait(), Ok(None)) {
            self.fail("the node has ended");
        }
        _ = (self.process.kill(), self.process.wait());
        assert_eq!(self.lines.iter().find(|line| line.contains("ERROR")), None);
        self.folder
    }
}
