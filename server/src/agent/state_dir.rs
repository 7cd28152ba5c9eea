//! Where the agent keeps its memory.

use std::path::{Path, PathBuf};

use gputopo_shared::topology::labels::label_value;

const SYSTEM_DIRECTORY: &str = "/var/lib/gputopo";

#[derive(clap::Args)]
pub struct StateDirArg {
    /// Where the agent remembers its hardware and faults [default: /var/lib/gputopo for root, and
    /// ~/.local/state/gputopo for other users]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl StateDirArg {
    /// Another sysfs stands for another machine, which must not share this one's memory by default.
    pub fn resolve(&self, sysfs_root: &Path) -> PathBuf {
        if let Some(directory) = &self.state_dir {
            return directory.clone();
        }
        let root = std::path::absolute(sysfs_root).unwrap_or(sysfs_root.into());
        if root == Path::new("/sys") {
            default_directory()
        } else {
            default_directory()
                .join("roots")
                .join(label_value(&root.to_string_lossy()))
        }
    }
}

fn default_directory() -> PathBuf {
    if rustix::process::geteuid().is_root() {
        return SYSTEM_DIRECTORY.into();
    }
    let directories = xdg::BaseDirectories::with_prefix("gputopo");
    directories
        .get_state_home()
        .unwrap_or(SYSTEM_DIRECTORY.into())
}
