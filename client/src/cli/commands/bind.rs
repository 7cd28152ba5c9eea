//! `topoctl bind`: the environment that puts a job on its GPUs, CPUs and NICs.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use crate::analysis::assessment::Assessment;
use crate::cli::context::Context;
use crate::cli::json;
use crate::cli::options::Format;
use crate::cli::selection::Selection;
use crate::cli::table::{self, Cell};
use crate::discovery::groups::Groups;
use crate::place::{BindError, Environment, Placer, Variable};
use crate::view::cluster::Cluster;

struct Binding {
    node: String,
    environment: Environment,
}

pub async fn run(context: &mut Context) -> Result<u8> {
    let cluster = context.load().await?;
    let bindings = bindings(&cluster, &context.selection)?;
    let has_troubled_node = cluster.troubled().next().is_some();
    ensure!(!bindings.is_empty() || has_troubled_node, BindError::NoGpu);
    match context.format {
        Format::Json => print_json(context, &bindings)?,
        Format::Csv => print_csv(context, &bindings)?,
        _ => print_assignments(context, &bindings)?,
    }
    context.finish(&cluster)
}

fn bindings(cluster: &Cluster, selection: &Selection) -> Result<Vec<Binding>> {
    let placer = Placer::from_assessment(Assessment::new(cluster), Groups::default());
    let placement = placer.explain(&selection.to_messages(cluster))?;
    let mut bindings = Vec::new();
    for placed in placement.nodes {
        let environment = Environment::with_selectors(cluster, &placed, selection.selectors());
        bindings.push(Binding {
            environment: environment.with_context(|| placed.name.clone())?,
            node: placed.name,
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
