//! The numbers that stand for things within one view.
//!
//! A request reads some of them for every node, so each takes only four bytes. They count from 1
//! inside, so that an `Option` of one takes no more.

use std::num::NonZeroU32;

/// Defines a number that is a position in one list.
macro_rules! position_type {
    ($(#[$documentation:meta])* $name:ident) => {
        $(#[$documentation])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(NonZeroU32);

        impl $name {
            pub fn at(position: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(position as u32))
            }

            #[allow(dead_code, reason = "some numbers are only compared")]
            pub fn position(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    };
}

position_type! {
    /// A node, by its position in the view.
    NodeId
}

position_type! {
    /// A fabric domain, by its position among the view's domains in the order of their ids.
    DomainId
}

position_type! {
    /// A switch or a block, by its position in the site's groups.
    GroupId
}

position_type! {
    /// One of the distinct shapes that the view's nodes have.
    ShapeId
}

position_type! {
    /// One of the distinct kinds of GPU in the view.
    KindId
}

position_type! {
    /// One of the distinct sets of grades that the view's nodes have.
    GradesId
}

position_type! {
    /// Nodes that are as near to each other as can be, such as a domain or a leaf.
    PoolId
}

position_type! {
    /// Nodes that switches join, directly or through other switches.
    IslandId
}

position_type! {
    /// One of the link layers in the view. Live nodes that have no RDMA port count as one.
    LayerId
}
