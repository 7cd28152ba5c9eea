//! `topoctl`.

mod args;
mod commands;
mod context;
mod gpu_list;
mod json;
mod output;
mod table;
mod units;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use args::{Command, Topoctl};
use commands::*;
use context::Context;
use gputopo_shared::runtime::cli::{self, exit};
use gputopo_shared::text::printable;
use output::{Output, WhenUnread};

pub fn main() -> ExitCode {
    let (mut args, matches) = cli::parse_with_matches::<Topoctl>();
    args.common.nodes_were_typed =
        matches.value_source("nodes") == Some(clap::parser::ValueSource::CommandLine);
    args.log.install();
    gputopo_shared::runtime::descriptors::raise_limit();
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(args));
            // A name look-up that hangs must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(status) => status.into(),
        Err(error) if cli::is_closed_pipe(error.as_ref()) => exit::FINE.into(),
        Err(error) => {
            context::remark(&printable(&format!("topoctl: {error:#}")));
            exit::BAD_INPUT.into()
        }
    }
}

async fn run(args: Topoctl) -> Result<u8> {
    let when_unread = match &args.command {
        Command::Watch | Command::Telemetry(_) => WhenUnread::Stop,
        _ => WhenUnread::Finish,
    };
    let context = &mut Context::new(args.common, &args.security, Output::new(when_unread))?;
    let status = match args.command {
        Command::Status => status::run(context).await,
        Command::Devices(args) => devices::run(context, args).await,
        Command::Links(args) => links::run(context, args).await,
        Command::Matrix(args) => matrix::run(context, args).await,
        Command::Gpc => gpc::run(context).await,
        Command::Fabric(args) => fabric::run(context, args).await,
        Command::Domains => domains::run(context).await,
        Command::Interconnects(args) => interconnects::run(context, args),
        Command::Telemetry(args) => telemetry::run(context, args).await,
        Command::Watch => watch::run(context).await,
        Command::Check(args) => check::run(context, args).await,
        Command::Snapshot(args) => snapshot::run(context, args).await,
        Command::Diff(args) => diff::run(context, args).await,
        Command::Graph(args) => graph::run(context, args).await,
        Command::Top => top::run(context).await,
        Command::Place(args) => place::run(context, *args).await,
        Command::Bind => bind::run(context).await,
        Command::Explain(args) => explain::run(context, args).await,
        Command::Export(args) => export::run(context, args).await,
        Command::Serve(args) => serve::run(context, args).await,
        Command::Ping => ping::run(context).await,
        Command::Certs(args) => certs::run(context, args),
        Command::Describe(what) => what
            .run::<Topoctl>()
            .map(|()| exit::FINE)
            .map_err(Into::into),
    }?;
    context.out.flush()?;
    Ok(status)
}
