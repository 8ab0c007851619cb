//! The logic of `export`.
