//! Groups from the cables of an InfiniBand fabric.

mod cabling;
mod description;
mod gather;
pub(super) mod ibnetdiscover;
mod miscabling;
mod tiers;
mod tree;

use super::definitions::{Definitions, Hierarchy};
use crate::input::InputError;
use cabling::Cabling;

pub(super) fn parse(text: &str) -> Result<Hierarchy, InputError> {
    let cabling = Cabling::new(&ibnetdiscover::cables(text)?)?;
    let leaf_groups = tree::leaf_groups(&cabling);
    let mut definitions = Definitions::default();
    for group in tree::groups(&cabling, &leaf_groups) {
        definitions.add(group)?;
    }
    Ok(Hierarchy {
        rails: Some(miscabling::find(&cabling, &leaf_groups)),
        ..definitions.finish()?
    })
}
