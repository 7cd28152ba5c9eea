//! The parts of a command line that `topod` and `topoctl` have in common.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::runtime::tls::TlsFiles;

/// Exit statuses.
pub mod exit {
    pub const FINE: u8 = 0;
    /// There is a `fail` finding, or no placement fits.
    pub const FAILED: u8 = 1;
    pub const BAD_INPUT: u8 = 2;
    /// A node did not answer, or is stale.
    pub const COULD_NOT_TELL: u8 = 3;
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// Our certificate (PEM); turns on mutual TLS
    #[arg(long, global = true, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that the other side's certificate must come from (PEM)
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    /// Allow plaintext on addresses other than loopback
    #[arg(long, global = true, value_parser = BoolishValueParser::new())]
    pub insecure: bool,
}

impl SecurityArgs {
    pub fn tls_files(&self) -> Option<TlsFiles> {
        Some(TlsFiles {
            certificate: self.tls_cert.clone()?,
            key: self.tls_key.clone()?,
            authority: self.tls_ca.clone()?,
        })
    }
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Logging")]
pub struct LogArgs {
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    /// How to write the log, which goes to standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug)]
enum LogFormat {
    Text,
    Json,
}

impl LogArgs {
    /// Starts logging. Only our own crates are heard.
    pub fn install(&self) {
        let ours = Targets::new().with_target("gputopo", self.log_level);
        let layer = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let layer = match self.log_format {
            LogFormat::Text => layer.boxed(),
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(ours).init();
    }
}

/// Whether to colour what goes to standard output.
pub fn use_colour() -> bool {
    io::stdout().is_terminal()
        && non_empty_variable("NO_COLOR").is_none()
        && non_empty_variable("TERM").is_none_or(|term| term != "dumb")
}

fn non_empty_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Lets `PROGRAM_SOME_FLAG` stand in for each `--some-flag`.
fn with_variables(command: clap::Command, prefix: &str) -> clap::Command {
    command
        .mut_args(|argument| with_variable(argument, prefix))
        .mut_subcommands(|subcommand| with_variables(subcommand, prefix))
}

fn with_variable(argument: clap::Arg, prefix: &str) -> clap::Arg {
    let Some(flag) = argument.get_long() else {
        return argument;
    };
    let variable = format!("{prefix}_{flag}").to_uppercase().replace('-', "_");
    argument.env(variable).hide_env_values(true)
}

/// The program's command line, with an environment variable for each flag.
pub fn command<Args: clap::Parser>() -> clap::Command {
    let command = Args::command();
    let prefix = command.get_name().to_owned();
    with_variables(command, &prefix)
}

/// Parses the process's arguments. On bad usage, it prints why and exits.
pub fn parse<Args: clap::Parser>() -> Args {
    let (args, _) = parse_with_matches();
    args
}

/// Like [`parse`], and also gives the matches, which say where each value came from.
pub fn parse_with_matches<Args: clap::Parser>() -> (Args, clap::ArgMatches) {
    let matches = command::<Args>().get_matches();
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    (args, matches)
}

/// Commands that describe the program itself.
#[derive(clap::Subcommand, Debug)]
pub enum SelfDescription {
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Man { directory: PathBuf },
}

impl SelfDescription {
    pub fn run<Args: clap::Parser>(&self) -> io::Result<()> {
        let mut command = command::<Args>();
        match self {
            Self::Completions { shell } => {
                // The generator panics on a closed pipe, so it writes to memory.
                let mut script = Vec::new();
                let name = command.get_name().to_owned();
                clap_complete::generate(*shell, &mut command, name, &mut script);
                io::stdout().write_all(&script)
            }
            Self::Man { directory } => {
                std::fs::create_dir_all(directory)?;
                clap_mangen::generate_to(command, directory)
            }
        }
    }
}

/// Whether the reader of our output went away, as `head` does. That is no error.
pub fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |cause| cause.source())
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
