fn main() -> std::process::ExitCode {
    ottla_admin::main()
}
