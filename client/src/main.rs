fn main() -> std::process::ExitCode {
    gputopo_client::cli::main()
}
