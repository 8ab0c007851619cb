//! Finds contended cache lines in the samples of PEBS, IBS, SPE and POWER's PMU.
//!
//! These samplers report where each sampled load found its data. A load that another core's cache answered is called a
//! *transfer* here, and `supplier` recognises one.
//!
//! 1. A first pass, `survey`, counts the transfers of each line. It also notes in `slices` when threads ran in
//!    parallel.
//! 2. A second pass, `touches`, gathers which threads used which bytes of the busiest of those lines.
//! 3. `verdict` applies the common verdict to each line.
//! 4. `programs` says whether each program was sampled well enough for a lack of findings to mean something.
//!
//! Keeping every sample would save the second pass, but its memory would grow with the length of the run.

mod programs;
mod slices;
mod supplier;
mod survey;
mod touches;
mod verdict;

pub use self::touches::analyse;
