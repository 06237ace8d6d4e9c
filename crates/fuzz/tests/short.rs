use std::process::Command;

#[test]
fn every_target_passes_its_first_cases() {
    let targets = [("requests", 2), ("batches", 20_000), ("segments", 500), ("snapshots", 1000), ("properties", 1000)];
    for (target, cases) in targets {
        let arguments = [target, "--cases", &cases.to_string(), "--seconds", "3600"];
        let output = Command::new(env!("CARGO_BIN_EXE_ottla-fuzz")).args(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert_eq!(said.trim(), format!("{cases} cases passed"), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
