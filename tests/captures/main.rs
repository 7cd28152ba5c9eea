//! The product against output captured from real machines. The files are not ours to ship:
//! GPUTOPO_CAPTURES names their folder.

mod allocator;
mod network;
mod pastes;
mod states;
mod sysfs;

use std::path::PathBuf;

fn capture(relative: &str) -> PathBuf {
    PathBuf::from(
        std::env::var_os("GPUTOPO_CAPTURES")
            .expect("GPUTOPO_CAPTURES must name the folder of captures"),
    )
    .join(relative)
}

fn read_json(path: PathBuf) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}
