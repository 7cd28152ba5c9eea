//! One control, as it arrives.

use crate::out::Out;

pub struct Call {
    pub number: u32,
    pub parameters: Out,
    /// How many bytes the parameters have.
    pub size: usize,
}
