fn main() -> std::process::ExitCode {
    ottla_console_producer::main()
}
