//! Runs the `percache` program as a user would: on fake machines, and on this kernel where it allows.

mod bad_input;
mod c2c_damage;
mod c2c_findings;
mod c2c_gate;
mod c2c_tables;
mod doctor;
mod events;
mod groupings;
mod hybrid;
mod kernel;
mod list;
mod mem_overview;
mod mem_tables;
mod metrics;
mod one_command;
mod output;
mod recording;
mod recording_damage;
mod recording_failures;
mod summary;
mod support;
mod tables;
mod timing;
mod topology;
mod uncore;
mod workload;
