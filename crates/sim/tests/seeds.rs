#![cfg(target_os = "linux")]

use std::process::Command;

fn simulate(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_ottla-sim")).args(arguments).output().expect("it was built");
    let [said, complained] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{said}{complained}");
    said
}

#[test]
fn the_first_seeds_pass() {
    assert_eq!(simulate(&["--seeds", "60"]).trim(), "60 seeds passed, 0 failed");
}

#[test]
fn a_seed_gives_the_same_run_with_or_without_its_trace() {
    let [first, again, other] = [&["--seed", "3"][..], &["--seed", "3", "--trace"], &["--seed", "4"]].map(simulate);
    let digest = |said: &str| said.rsplit_once("digest").unwrap().1.to_owned();
    assert_eq!(digest(&first), digest(&again));
    assert_ne!(digest(&first), digest(&other));
}
