//! Cargo builds only a package's own binaries for its tests, so this one stands for `topoctl`.

fn main() -> std::process::ExitCode {
    gputopo_client::cli::main()
}
