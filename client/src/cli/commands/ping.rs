//! `topoctl ping`: the standard gRPC health check, which Kubernetes cannot make over mutual TLS.

use anyhow::Result;
use futures_util::StreamExt;
use gputopo_shared::runtime::cli::exit;
use serde_json::json;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::cli::advice::Advice;
use crate::cli::context::Context;
use crate::cli::json;
use crate::cli::options::Format;
use crate::cli::table::{self, Cell};
use crate::discovery::hosts::{Target, natural_order};
use crate::transport::client::Client;

#[derive(clap::Args)]
pub struct Args {
    /// Also pass one that answers but is not ready; for liveness probes
    #[arg(long)]
    alive: bool,
}

/// What the health check of a program that is running but not ready comes to.
const NOT_SERVING: &str = "not serving";

struct Answer {
    node: String,
    /// `None` when the node is serving.
    error: Option<String>,
}

type Column = table::Column<fn(&Answer) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::new("NODE", "node", |answer| Cell::from(&answer.node)),
    Column::new("ANSWER", "answer", |answer| {
        answer.error.as_deref().unwrap_or("serving").into()
    }),
];

impl Answer {
    fn passes(&self, args: &Args) -> bool {
        let error = self.error.as_deref();
        error.is_none_or(|error| args.alive && error == NOT_SERVING)
    }
}

pub async fn run(context: &mut Context, args: Args) -> Result<u8> {
    let targets = match context.aggregator() {
        Some(aggregator) => {
            context.client.check_exposure(aggregator.address())?;
            vec![Target::unnamed(aggregator.address().clone())]
        }
        None => context.agents().await?.targets,
    };
    let advice = context.advice;
    let answers = context
        .client
        .sweep(targets, |client, target| ask(client, target, advice));
    let mut answers: Vec<Answer> = answers.collect().await;
    answers.sort_by(|a, b| natural_order(&a.node).cmp(&natural_order(&b.node)));
    match context.format {
        Format::Json => print_json(context, &answers)?,
        _ => print_rows(context, &answers)?,
    }
    if answers.iter().all(|answer| answer.passes(&args)) {
        Ok(exit::FINE)
    } else {
        Ok(exit::COULD_NOT_TELL)
    }
}

async fn ask(client: Client, target: Target, advice: Advice) -> Answer {
    let call = client.call(&target.address, |connection| async {
        let mut health = HealthClient::new(connection);
        health.check(HealthCheckRequest::default()).await
    });
    let error = match call.await {
        Ok(reply) if reply.get_ref().status() == ServingStatus::Serving => None,
        Ok(_) => Some(NOT_SERVING.into()),
        Err(failure) => Some(advice.failure(&failure)),
    };
    let node = target.label();
    Answer { node, error }
}

fn print_json(context: &mut Context, answers: &[Answer]) -> Result<()> {
    let mut nodes = Vec::new();
    for Answer { node, error } in answers {
        nodes.push(json!({ "name": node, "serving": error.is_none(), "error": error }));
    }
    json::print(context, &json!({ "nodes": nodes }))
}

fn print_rows(context: &mut Context, answers: &[Answer]) -> Result<()> {
    let mut table = context.table(COLUMNS).without_titles();
    for answer in answers {
        table.add(answer);
    }
    context.print(&mut table)
}
