//! Cargo builds only a package's own binaries for its tests, so this one stands for `topod`.

fn main() -> std::process::ExitCode {
    gputopo_server::main()
}
