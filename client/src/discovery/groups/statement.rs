//! One statement of `topology.conf`, or one line of `scontrol show topology`.

use super::group::Kind;
use crate::discovery::hosts::close_up_settings;
use crate::input::{InputError, excerpt, invalid};

/// How `scontrol show topology` writes a list with nothing in it.
const EMPTY_LIST: &str = "(null)";

#[derive(Default)]
pub(super) struct Statement {
    pub defines_group: bool,
    pub name: String,
    pub kind: Kind,
    /// A host list, which may be empty.
    pub nodes: String,
    /// A host list, which may be empty.
    pub switches: String,
    /// Only `scontrol` gives a level.
    pub level: Option<usize>,
    pub block_sizes: Vec<usize>,
}

pub(super) fn parse(text: &str) -> Result<Statement, InputError> {
    let text = close_up_settings(text).replace(", ", ",");
    let mut statement = Statement {
        defines_group: true,
        ..Statement::default()
    };
    for setting in text.split_whitespace() {
        let (keys, value) = setting.rsplit_once('=').unwrap_or(("", setting));
        // A setting with no value has run into the next, as in `Nodes= Switches=a`.
        let key = keys.rsplit_once('=').map_or(keys, |(_, last)| last);
        let value = value.trim_matches('"');
        match key.to_lowercase().as_str() {
            "switchname" => statement.name = value.into(),
            "blockname" => {
                statement.name = value.into();
                statement.kind = Kind::Block;
            }
            "nodes" | "switches" if value == EMPTY_LIST => {}
            "nodes" => statement.nodes = value.into(),
            "switches" => statement.switches = value.into(),
            "linkspeed" | "blockindex" => {}
            "level" => statement.level = Some(number(value)?),
            "blocksize" => statement.block_sizes.push(number(value)?),
            "blocksizes" => {
                statement.defines_group = false;
                statement.block_sizes = value.split(',').map(number).collect::<Result<_, _>>()?;
            }
            // An aggregated block follows from its size and the order of the base blocks.
            "aggregatedblock" | "blocklevels" => statement.defines_group = false,
            _ => {
                return invalid!(
                    "{} is none of SwitchName=, BlockName=, Nodes= and Switches=",
                    excerpt(setting)
                );
            }
        }
    }
    Ok(statement)
}

fn number(text: &str) -> Result<usize, InputError> {
    text.parse()
        .map_err(|_| InputError::invalid(format!("{} is not a number", excerpt(text))))
}
