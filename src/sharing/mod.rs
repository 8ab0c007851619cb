//! Folds and ranks accesses for `mem` and `c2c`.
