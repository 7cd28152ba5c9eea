//! One statement of `topology.conf`, or one line of `scontrol show topology`.

use super::group::{Group, Kind};
use crate::discovery::hosts::{close_up_settings, expand};
use crate::input::{InputError, excerpt, invalid};

/// How `scontrol show topology` writes a list with nothing in it.
const EMPTY_LIST: &str = "(null)";

/// The group that a statement defines. It is `None` for a statement that adds nothing.
pub(super) fn parse(statement: &str) -> Result<Option<Group>, InputError> {
    let statement = close_up_settings(statement).replace(", ", ",");
    let mut group = Group::default();
    let mut is_from_scontrol = false;
    for setting in statement.split_whitespace() {
        let (key, value) = setting.split_once('=').unwrap_or(("", setting));
        match key.to_lowercase().as_str() {
            "switchname" => group.name = value.trim_matches('"').into(),
            "blockname" => {
                group.name = value.trim_matches('"').into();
                group.kind = Kind::Block;
            }
            "nodes" if value.eq_ignore_ascii_case("ALL") => group.has_all_nodes = true,
            "nodes" | "switches" if value == EMPTY_LIST => {}
            "nodes" => group.nodes = expand(value)?,
            "switches" => group.children = expand(value)?,
            "linkspeed" | "blockindex" | "blocksize" => {}
            "level" => is_from_scontrol = true,
            "blocksizes" | "blocklevels" => return Ok(None),
            // An aggregated block only repeats the nodes of its base blocks.
            "aggregatedblock" => return Ok(None),
            _ => {
                return invalid!(
                    "{} is none of SwitchName=, Nodes= and Switches=",
                    excerpt(setting)
                );
            }
        }
    }
    // `scontrol show topology` also lists every node below an upper switch.
    if is_from_scontrol && !group.children.is_empty() {
        group.nodes.clear();
        group.has_all_nodes = false;
    }
    if group.name.is_empty() {
        return invalid!("a group needs SwitchName= or BlockName=");
    }
    if group.has_nodes() && !group.children.is_empty() {
        return invalid!("a group cannot have both Nodes= and Switches=");
    }
    Ok(Some(group))
}
