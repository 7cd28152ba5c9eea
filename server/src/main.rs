fn main() -> std::process::ExitCode {
    gputopo_server::main()
}
