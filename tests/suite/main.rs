//! The real binaries over real sockets. Nothing here needs a GPU, or a file from outside.

mod amd;
mod amd_pods;
mod checks;
mod cli;
mod cluster;
mod degradation;
mod expectations;
mod export;
mod fault_mix;
mod faults;
mod graph;
mod import;
mod kernel_log;
mod layers;
mod limits;
mod live;
mod manual;
mod memory;
mod network;
mod nics;
mod nvidia;
mod nvidia_health;
mod placement;
mod security;
mod service;
mod simulation;
mod streams;
mod through_aggregator;

/// Edits a simulated cluster's snapshot, for states that the simulator has no fault for.
struct Edited(tempfile::NamedTempFile);

impl Edited {
    fn new(fleet: &str, edit: impl FnOnce(&mut [&mut gputopo_proto::v1::Node])) -> Self {
        let snapshot = gputopo_tests::Fleet::start(fleet).ctl("snapshot").stdout;
        let mut snapshot: gputopo_proto::v1::Snapshot = serde_json::from_str(&snapshot).unwrap();
        let entries = snapshot.nodes.iter_mut();
        let mut nodes: Vec<_> = entries.filter_map(|entry| entry.node.as_mut()).collect();
        // The reader judges a node that has no findings, and so sees the edit.
        for node in &mut nodes {
            node.findings.clear();
        }
        edit(&mut nodes);
        Self::from_text(serde_json::to_string(&snapshot).unwrap())
    }

    fn from_text(text: impl AsRef<[u8]>) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Self(file)
    }

    fn ctl(&self, arguments: &str) -> gputopo_tests::Output {
        gputopo_tests::topoctl(&format!("{arguments} --from {self}"))
    }
}

impl std::fmt::Display for Edited {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.path().display().fmt(out)
    }
}
