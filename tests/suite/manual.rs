//! The manual is true.
