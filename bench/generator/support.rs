//! The tests' builders of machines and recordings, and the two items that they expect from their parent module.

#![allow(dead_code, reason = "the tests use the rest")]

#[path = "../../tests/commands/support/encoding.rs"]
pub mod encoding;
#[path = "../../tests/commands/support/machine.rs"]
pub mod machine;
#[path = "../../tests/commands/support/samples.rs"]
pub mod samples;

/// The type of the core PMU.
pub const RAW: u32 = 4;

fn skip(reason: &str) {
    eprintln!("{reason}");
}
