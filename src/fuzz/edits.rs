//! Reads the fuzzer's input as a list of edits to some JSON documents.
//!
//! Random changes to compressed or tightly encoded bytes nearly always make the decoder give up, so the code that uses
//! the decoded values would never see a strange one. An edit changes a value instead, and mostly keeps its type.
//!
//! A *field* is all the values that have the same path once array indices are ignored. An edit is eight bytes: two
//! choose a field, two choose one of its values or all of them, one chooses an action, and three are its argument.
//! Every field is equally likely, however few values it has.

use serde_json::{Value, json};

use crate::sorting::SortedMap;

/// Names that have a meaning to some part of the program, or that are awkward to cut, quote or print.
const TEXTS: [&str; 24] = [
    "",
    " ",
    "é",
    "日本語::名前<é>",
    "\u{1b}[2J\n\0",
    "<",
    ">",
    "[]",
    "::",
    "a<b<c>, [d; 4]>::e",
    "*",
    "$",
    "_",
    "/",
    ".",
    "struct {",
    "main.T[[4]int]",
    "core::sync::atomic::AtomicU64",
    "std::vector<long, std::allocator<long> >",
    "pthread_mutex_t",
    "java.util.concurrent.atomic.AtomicLong",
    "long[]",
    "A$$Lambda/0x1.run",
    "`|\"'\\",
];
const MAX_ARRAY_LENGTH: usize = 4096;
/// An edit of all of a field's values stops after this many, which keeps each run short.
const MAX_VALUES_PER_EDIT: usize = 512;

/// A document's position in the list, and a JSON pointer into it.
type Place = (usize, String);

pub struct Documents {
    originals: Vec<Value>,
    fields: Vec<Vec<Place>>,
}

fn index(value: &Value, field: &str, place: Place, fields: &mut SortedMap<String, Vec<Place>>) {
    let child = |key: &str| (place.0, format!("{}/{}", place.1, key.replace('~', "~0").replace('/', "~1")));
    match value {
        Value::Array(items) => {
            for (position, item) in items.iter().enumerate() {
                index(item, &format!("{field}/"), child(&position.to_string()), fields);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                // Version 1 of the stored names has keys that start with a topic and go on with an address.
                let topic = key.split(|letter: char| !letter.is_ascii_alphabetic() && letter != '_').next();
                index(member, &format!("{field}/{}", topic.unwrap_or_default()), child(key), fields);
            }
        }
        _ => {}
    }
    fields.entry(field.to_owned()).or_default().push(place);
}

/// Overflows happen near powers of two, so most new numbers are one of those.
fn changed_number(old: u64, action: u8, [power, offset, _]: [u8; 3]) -> Value {
    let (power, offset) = (1u64 << [7, 8, 15, 16, 31, 32, 62, 63, power / 4][usize::from(power % 9)], offset as i8);
    match action {
        0 => json!(0),
        1 => json!(offset.unsigned_abs()),
        2 => json!(power - 1),
        3 => json!(power.wrapping_add_signed(offset.into())),
        4 => json!(u64::MAX - u64::from(offset.unsigned_abs() / 2)),
        5 => json!(power.wrapping_neg().cast_signed()),
        6 => json!(old ^ power),
        _ => json!(old.wrapping_add_signed(offset.into())),
    }
}

fn change(value: &mut Value, action: u8, argument: [u8; 3], donor: &Value) {
    let [first, second, _] = argument.map(usize::from);
    match (&mut *value, action % 12) {
        (_, 11) => *value = Value::Null,
        (Value::Number(old), action @ ..9) => {
            *value =
                changed_number(old.as_u64().or(old.as_i64().map(i64::cast_unsigned)).unwrap_or(0), action, argument)
        }
        (Value::Null, action @ ..3) => *value = changed_number(0, action + 1, argument),
        (Value::Bool(old), _) => *old = !*old,
        (Value::String(old), ..4) => *old = TEXTS[first % TEXTS.len()].to_owned(),
        (Value::String(old), 4..8) => {
            let cut = old.char_indices().map(|(start, _)| start).nth(second % (old.len() + 1)).unwrap_or(old.len());
            old.insert_str(cut, TEXTS[first % TEXTS.len()]);
        }
        (Value::String(old), 8) => *old = old.chars().cycle().take(first * (1 + second % 8)).collect(),
        (Value::Array(items), 0) => items.clear(),
        (Value::Array(items), 1) => items.reverse(),
        (Value::Array(items), 2 | 3) => items.truncate(first),
        (Value::Array(items), 4 | 5) if !items.is_empty() => _ = items.remove(first % items.len()),
        (Value::Array(items), 6..9) if (1..MAX_ARRAY_LENGTH).contains(&items.len()) => {
            items.extend(vec![items[first % items.len()].clone(); 1 + second % 4]);
        }
        _ => value.clone_from(donor),
    }
}

impl Documents {
    pub fn new(originals: Vec<Value>) -> Self {
        let mut fields = SortedMap::new();
        (0..).zip(&originals).for_each(|(number, root)| index(root, "", (number, String::new()), &mut fields));
        Self { originals, fields: fields.into_values().collect() }
    }

    /// Returns the documents that the edits touched, by their positions.
    pub fn edited(&self, edits: &[u8]) -> SortedMap<usize, Value> {
        let mut changed = SortedMap::new();
        for &[field_low, field_high, low, high, action, argument @ ..] in edits.as_chunks::<8>().0 {
            let number = |low, high| usize::from(u16::from_le_bytes([low, high]));
            let Some(field) = number(field_low, field_high).checked_rem(self.fields.len()) else { break };
            let places = &self.fields[field];
            let (document, pointer) = &places[number(argument[1], argument[2]) % places.len()];
            let donor = self.originals[*document].pointer(pointer).expect("the place was found there");
            // A recording has hundreds of most things, and a report shows few of them. So half of the edits change all.
            let count = if high & 0x80 == 0 { places.len().min(MAX_VALUES_PER_EDIT) } else { 1 };
            for (document, pointer) in places.iter().cycle().skip(number(low, high) % places.len()).take(count) {
                let root = changed.entry(*document).or_insert_with(|| self.originals[*document].clone());
                if let Some(value) = root.pointer_mut(pointer) {
                    change(value, action, argument, donor);
                }
            }
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_changes_one_value_of_a_field_or_all() {
        let documents = Documents::new(vec![json!({"size": 8}), json!({"size": 16})]);
        let zeroed = |high| Vec::from_iter(documents.edited(&[1, 0, 1, high, 0, 0, 0, 0]));
        assert_eq!(zeroed(0x80), [(1, json!({"size": 0}))]);
        assert_eq!(zeroed(0), [(0, json!({"size": 0})), (1, json!({"size": 0}))]);
    }
}
