//! Reads the names of a running JVM's code and objects from outside its process, with no agent, flag or signal.
//!
//! HotSpot exports tables that describe its own C++ structures, for debuggers. With them, another process can follow
//! the JVM's pointers:
//!
//! | File | Reads |
//! |---|---|
//! | `memory` | The other process's bytes, with a cache and a count of the work done |
//! | `tables`, `structures` | The exported tables, and from them the offsets that the other files need |
//! | `vm` | The settings of this run: its collector, and how it compresses pointers |
//! | `classes`, `heap` | A class's fields, and the object around an address |
//! | `methods`, `bytecode` | A method's name and source lines, and the bytecodes that access memory or call |
//! | `code`, `scopes` | The compiled method around an instruction, and the methods inlined into it |
//! | `source` | Which bytecode an instruction was compiled from |
//!
//! [`Follower`] drives them. It is given the samples while the program runs, and returns the facts that the recording
//! stores. `program::jvm` answers a report's questions from those facts.
//!
//! The JVM is not stopped, so anything that is read may be changing, freed or simply not what it seemed. Every length
//! and every chain of pointers is therefore bounded, and a structure that fails a check gives no name.

mod bytecode;
mod classes;
mod code;
mod follow;
mod heap;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
pub mod made_up;
mod memory;
mod methods;
mod scopes;
mod source;
mod structures;
mod tables;
#[cfg(test)]
mod tests;
mod vm;

pub use self::follow::{CodePiece, Follower, JvmAccess, JvmSample};
pub use self::tables::exports;
pub use self::vm::Starting;
