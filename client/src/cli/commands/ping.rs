//! `topoctl ping`: the standard gRPC health check, which Kubernetes cannot make over mutual TLS.

use futures_util::StreamExt;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::prelude::*;
use crate::discovery::hosts::Target;

pub async fn run(context: &mut Context) -> Result<u8> {
    let (_, targets) = context.members()?;
    let answers = context
        .client
        .sweep(targets, |client, target: Target| async move {
            let check = |connection| async {
                HealthClient::new(connection)
                    .check(HealthCheckRequest::default())
                    .await
            };
            let error = match client.call(&target.address, check).await {
                Ok(reply) => (reply.get_ref().status() != ServingStatus::Serving)
                    .then(|| "not serving".into()),
                Err(failure) => Some(failure.detail),
            };
            (target.label(), error)
        });
    let mut answers: Vec<(String, Option<String>)> = answers.collect().await;
    answers.sort_by(|a, b| {
        crate::discovery::hosts::natural_order(&a.0)
            .cmp(&crate::discovery::hosts::natural_order(&b.0))
    });
    if context.format == Format::Json {
        let nodes: Vec<_> = answers
            .iter()
            .map(
                |(name, error)| json!({ "name": name, "serving": error.is_none(), "error": error }),
            )
            .collect();
        json::print(context, &json!({ "nodes": nodes }))?;
    } else {
        let mut table = context
            .table(&["NODE|node", "ANSWER|answer"])?
            .without_headings();
        answers.iter().for_each(|(name, error)| {
            table.add(cells![name, error.as_deref().unwrap_or("serving")])
        });
        context.print(table)?;
    }
    Ok(if answers.iter().all(|(_, error)| error.is_none()) {
        exit::FINE
    } else {
        exit::COULD_NOT_TELL
    })
}
