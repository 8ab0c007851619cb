//! The logic of `top`.
