//! What the caller of an export may choose.

use crate::discovery::groups::Groups;

/// The choices for an export. The default refuses a partial view, and knows of no groups.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// This leaves out the nodes that are not whole, in place of refusing.
    pub allow_partial: bool,
    /// The site's racks and switches become Slurm's tree or its blocks, and a label for each level.
    pub groups: Groups,
    /// This is Slurm's base block size, in nodes. By default the sizes are those of the groups'
    /// file, or else that of the smallest block.
    pub block_nodes: Option<usize>,
}
