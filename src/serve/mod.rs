//! The logic of `serve`.
