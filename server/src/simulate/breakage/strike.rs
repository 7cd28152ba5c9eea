//! Where a fault has struck, and how long ago.

const ERROR_INTERVAL_MS: u64 = 60_000;

#[derive(Clone, Copy)]
pub struct Strike {
    /// The position of the GPU in the machine.
    pub gpu: usize,
    pub age_ms: u64,
}

impl Strike {
    /// The errors of a fault that gives one at once, and then one each minute.
    pub fn errors_so_far(self) -> u64 {
        1 + self.age_ms / ERROR_INTERVAL_MS
    }
}
