//! Turns the results in `report` into text, CSV, JSON, HTML, terminal screens, Prometheus's format and alerts for CI.
//!
//! Nothing here measures or analyses, so all formats show the same figures. Some layouts are perf's, which scripts
//! parse; those follow perf exactly. percache's own text fits in [`text::WIDTH`] columns.
//!
//! Names come from outside, and each format must keep them as plain text: see [`text::printable`], [`cells`] and
//! [`html::page`].

pub mod alerts;
pub mod c2c;
pub mod cells;
pub mod compare;
pub mod declaration;
pub mod doctor;
pub mod gate;
pub mod html;
pub mod latency;
pub mod list;
pub mod mem;
pub mod neighbours;
pub mod occupancy;
pub mod place;
pub mod prometheus;
pub mod said;
pub mod self_test;
pub mod stat;
pub mod summary;
pub mod terminal;
pub mod text;
pub mod topology;

use std::io::{self, Write};

use serde::Serialize;

use crate::report::JSON_SCHEMA;

/// Writes `body`, which must be a JSON object, as a versioned document on one line.
pub fn json_document(out: &mut dyn Write, body: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<Body> {
        schema: u32,
        #[serde(flatten)]
        body: Body,
    }
    serde_json::to_writer(&mut *out, &Document { schema: JSON_SCHEMA, body })?;
    writeln!(out)
}

/// Returns the text as a JSON string, including the quotation marks.
fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
