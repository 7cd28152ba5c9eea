//! One copy of each shape for all the nodes that have it. A shape takes a few kilobytes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::Shape;

/// By their hashes. It keeps none of them alive.
static SHAPES: Mutex<BTreeMap<u64, Weak<Shape>>> = Mutex::new(BTreeMap::new());

/// Past this many, the pool starts afresh. That only costs a second copy of those still in use.
const MAX_SHAPES: usize = 4096;

impl Shape {
    /// The copy of this shape that other nodes already hold, or else this one.
    pub fn pooled(self, hash: u64) -> Arc<Self> {
        let mut shapes = SHAPES.lock().unwrap_or_else(PoisonError::into_inner);
        let known = shapes.get(&hash).and_then(Weak::upgrade);
        if let Some(known) = known.filter(|known| **known == self) {
            return known;
        }
        if shapes.len() >= MAX_SHAPES {
            shapes.clear();
        }
        let shape = Arc::new(self);
        shapes.insert(hash, Arc::downgrade(&shape));
        shape
    }
}
