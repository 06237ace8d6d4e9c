fn main() -> std::process::ExitCode {
    ottla::run_node("ottla-broker", Some("broker"))
}
