//! Records memory samples as perf.data.
