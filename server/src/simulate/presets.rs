//! The simulated machines. Link counts, rates, bus and module numbers, meshes and affinities are
//! those published for real ones. `ualoe-pod` is invented, because no real one has been published.

mod fabric;
mod figures;
mod gpu;
mod links;
mod nic;
mod node;
mod pcie;
mod spec;

// A preset's position here seeds its UUIDs, so a new one goes last.
#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    HgxH100,
    HgxB200,
    Gb200Nvl72,
    Dgx1V100,
    PcieL40s,
    Mi300x,
    UaloePod,
}
