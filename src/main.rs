fn main() -> std::process::ExitCode {
    percache::run_command_line()
}
