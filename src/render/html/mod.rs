//! `--format html`: each report as one file, without scripts or requests.

#[allow(dead_code)]
pub mod page;
#[allow(dead_code)]
pub mod svg;
