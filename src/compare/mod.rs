//! The logic of `compare`.
