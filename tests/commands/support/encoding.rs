//! The bytes of a recording, for the code that builds one and for the code that takes one apart.

/// Kinds of record.
pub const SAMPLE: u32 = 9;
pub const ATTR: u32 = 64;

pub fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

/// With its length before it, as in a feature.
pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u32 + 1).to_ne_bytes(), text.as_bytes(), &[0]].concat()
}

#[derive(Clone)]
pub struct Recording(pub Vec<u8>);
