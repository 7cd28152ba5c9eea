//! The state and the memory, on a clock that moves only when a test says so.

mod bench;
mod errors;
mod heat;
mod slots;
