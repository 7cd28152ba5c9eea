//! What `--groups` reads, as the tree that is exported from it shows.

mod fabrics;
mod rails;
mod slurm;

use gputopo_client::export::{self, Format, Options};
use gputopo_client::{Cluster, Groups, import};

fn cluster_of(nodes: &[impl AsRef<str>]) -> Cluster {
    let matrix = "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV4\t0-7\nGPU1\tNV4\t X \t0-7\n";
    let nodes = nodes.iter();
    Cluster::new(nodes.flat_map(|name| import::parse(name.as_ref(), matrix).unwrap()))
}

fn exported(format: Format, groups: &str, nodes: &[&str]) -> String {
    let options = Options {
        groups: Groups::parse(groups).unwrap(),
        ..Options::default()
    };
    let export = export::render(&cluster_of(nodes), format, &options);
    export.unwrap().text
}

/// The statements of the topology.conf for these groups and nodes.
fn conf(groups: &str, nodes: &[&str]) -> Vec<String> {
    let text = exported(Format::TopologyConf, groups, nodes);
    let statements = text.lines().filter(|line| !line.starts_with('#'));
    statements.map(String::from).collect()
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = Groups::parse(text).unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
}
