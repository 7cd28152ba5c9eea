//! `topoctl`. It holds arguments and printing, and takes everything else from the library.

mod advice;
mod agents;
mod args;
mod commands;
mod context;
mod event_line;
mod findings;
mod gpu_list;
mod grades;
mod groups;
mod hardware;
mod json;
mod load;
mod notes;
mod options;
mod output;
mod placement;
mod readings;
mod roster;
mod selection;
mod summary;
mod table;
mod units;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use gputopo_shared::runtime::cli::{exit, is_closed_pipe, parse_with_matches};
use gputopo_shared::runtime::descriptors;

use crate::transport::aggregator::AggregatorError;
use advice::Advice;
use args::{Command, Topoctl};
use context::Context;
use output::{Output, WhenUnread, remark};

/// Runs the command that the process's arguments give.
pub fn main() -> ExitCode {
    let (args, matches) = parse_with_matches::<Topoctl>();
    let advice = Advice::new(&args.security);
    match args.settled(&matches).and_then(run_to_its_end) {
        Ok(status) => status.into(),
        Err(error) if is_closed_pipe(error.as_ref()) => exit::FINE.into(),
        Err(error) => {
            remark(&format!("topoctl: {}", advice.error(&error)));
            status_of_error(&error).into()
        }
    }
}

/// An aggregator that does not answer leaves us as unable to tell as a node that does not.
fn status_of_error(error: &anyhow::Error) -> u8 {
    match error.downcast_ref::<AggregatorError>() {
        Some(error) if !error.is_bad_input() => exit::COULD_NOT_TELL,
        _ => exit::BAD_INPUT,
    }
}

fn run_to_its_end(args: Topoctl) -> Result<u8> {
    args.log.install();
    descriptors::raise_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(run(args));
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn run(args: Topoctl) -> Result<u8> {
    let when_unread = match &args.command {
        Command::Watch | Command::Telemetry(_) => WhenUnread::Stop,
        _ => WhenUnread::Finish,
    };
    let mut context = Context::new(args.common, &args.security, Output::new(when_unread))?;
    let status = dispatch(&mut context, args.command).await?;
    context.out.flush()?;
    Ok(status)
}

async fn dispatch(context: &mut Context, command: Command) -> Result<u8> {
    match command {
        Command::Status => commands::status::run(context).await,
        Command::Devices(args) => commands::devices::run(context, args).await,
        Command::Links(args) => commands::links::run(context, args).await,
        Command::Matrix(args) => commands::matrix::run(context, args).await,
        Command::Gpc => commands::gpc::run(context).await,
        Command::Fabric(args) => commands::fabric::run(context, args).await,
        Command::Domains => commands::domains::run(context).await,
        Command::Interconnects(args) => commands::interconnects::run(context, args),
        Command::Telemetry(args) => commands::telemetry::run(context, args).await,
        Command::Watch => commands::watch::run(context).await,
        Command::Events(args) => commands::events::run(context, args).await,
        Command::Expect(args) => commands::expect::run(context, args).await,
        Command::Check(args) => commands::check::run(context, args).await,
        Command::Snapshot(args) => commands::snapshot::run(context, args).await,
        Command::Diff(args) => commands::diff::run(context, args).await,
        Command::Graph(args) => commands::graph::run(context, args).await,
        Command::Top => commands::top::run(context).await,
        Command::Place(args) => commands::place::run(context, *args).await,
        Command::Bind => commands::bind::run(context).await,
        Command::Explain(args) => commands::explain::run(context, args).await,
        Command::Export(args) => commands::export::run(context, args).await,
        Command::Serve(args) => commands::serve::run(context, args).await,
        Command::Ping(args) => commands::ping::run(context, args).await,
        Command::Certs(args) => commands::certs::run(context, args),
        Command::Describe(what) => {
            what.run::<Topoctl>()?;
            Ok(exit::FINE)
        }
    }
}
