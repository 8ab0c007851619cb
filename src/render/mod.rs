//! A file for each report in each format. Nothing here computes a figure.

pub mod c2c;
pub mod cells;
pub mod compare;
pub mod doctor;
pub mod html;
pub mod list;
pub mod mem;
pub mod neighbours;
pub mod prometheus;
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

/// With its quotes.
fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
