//! Finds contended cache lines in the samples of PEBS, IBS, SPE and POWER's PMU.
//!
//! A first pass, `survey`, counts for each line the loads that another core answered. A second, `touches`, gathers who
//! used which bytes of the busiest of those lines, and `verdict` tells false sharing from true. Keeping every sample
//! would save the second pass, but its memory would grow with the length of the run.

mod programs;
mod slices;
mod supplier;
mod survey;
mod touches;
mod verdict;

pub use self::touches::analyse;
