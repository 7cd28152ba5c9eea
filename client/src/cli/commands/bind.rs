//! `topoctl bind`: the environment that puts a job on its GPUs, CPUs and NICs.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use gputopo_proto::v1::{PlacedNode, Placement, Severity};
use gputopo_shared::runtime::cli::exit;
use serde_json::json;

use crate::analysis::assessment::Assessment;
use crate::cli::context::Context;
use crate::cli::options::Format;
use crate::cli::selection::Selection;
use crate::cli::table::{self, Cell};
use crate::cli::{json, placement};
use crate::discovery::groups::Groups;
use crate::place::{BindError, Environment, Placer, Variable, placed_gpus};
use crate::view::cluster::Cluster;

struct Binding {
    node: String,
    environment: Environment,
}

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = context.load().await?;
    let placer = Placer::from_assessment(Assessment::new(&cluster), Groups::default());
    let job = placer.explain(&context.selection.to_messages(&cluster))?;
    let bindings = bindings(&cluster, &job, &context.selection)?;
    let has_troubled_node = cluster.troubled().next().is_some();
    ensure!(!bindings.is_empty() || has_troubled_node, BindError::NoGpu);
    match context.format {
        Format::Json => print_json(context, &bindings)?,
        Format::Csv => print_csv(context, &bindings)?,
        _ => print_assignments(context, &bindings)?,
    }
    placement::remark_on(&job.warnings);
    let status_of_view = context.finish(&cluster)?;
    if job
        .nodes
        .iter()
        .any(|node| has_failed_gpu(placer.assessment(), node))
    {
        return Ok(exit::FAILED);
    }
    Ok(status_of_view)
}

/// Whether a failure keeps every job off one of these GPUs.
fn has_failed_gpu(assessment: &Assessment, placed: &PlacedNode) -> bool {
    let gpus = placed_gpus(placed);
    assessment.node(&placed.name).is_some_and(|node| {
        node.worst() == Some(Severity::Fail)
            && !node.fitness().usable_or_degraded().contains_all(gpus)
    })
}

fn bindings(cluster: &Cluster, job: &Placement, selection: &Selection) -> Result<Vec<Binding>> {
    let mut bindings = Vec::new();
    for placed in &job.nodes {
        let environment = Environment::with_selectors(cluster, placed, selection.selectors());
        bindings.push(Binding {
            environment: environment.with_context(|| placed.name.clone())?,
            node: placed.name.clone(),
        });
    }
    Ok(bindings)
}

fn print_json(context: &mut Context, bindings: &[Binding]) -> Result<()> {
    let mut nodes = Vec::new();
    for Binding { node, environment } in bindings {
        let mut values = BTreeMap::new();
        for variable in environment.variables() {
            values.insert(variable.name, &variable.value);
        }
        nodes.push(json!({ "name": node, "environment": values }));
    }
    json::print(context, &json!({ "nodes": nodes }))
}

struct Row<'a> {
    node: &'a str,
    variable: &'a Variable,
}

type Column = table::Column<fn(&Row) -> Cell>;

const COLUMNS: &[Column] = &[
    Column::csv_only("node", |row| row.node.into()),
    Column::csv_only("variable", |row| row.variable.name.into()),
    Column::csv_only("value", |row| Cell::from(&row.variable.value)),
];

fn print_csv(context: &mut Context, bindings: &[Binding]) -> Result<()> {
    let mut table = context.table(COLUMNS);
    for Binding { node, environment } in bindings {
        for variable in environment.variables() {
            table.add(&Row { node, variable });
        }
    }
    context.print(&mut table)
}

fn print_assignments(context: &mut Context, bindings: &[Binding]) -> Result<()> {
    for Binding { node, environment } in bindings {
        if bindings.len() > 1 {
            context.say(&format!("# {node}"))?;
        }
        for variable in environment.variables() {
            context.say(&variable.to_string())?;
        }
    }
    Ok(())
}
