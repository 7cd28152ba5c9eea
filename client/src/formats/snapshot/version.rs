//! Which snapshots this release can read.

use crate::input::{InputError, invalid};

/// The `formatVersion` that this release writes, and the only one that it reads.
pub const FORMAT_VERSION: u32 = 1;

pub(super) fn check(version: u32) -> Result<(), InputError> {
    if version != FORMAT_VERSION {
        return invalid!(
            "the snapshot has format version {version}, and this release reads only version \
             {FORMAT_VERSION}; use a newer release"
        );
    }
    Ok(())
}
