//! The answers that binaries gave to a report, which a recording keeps so that it needs them no more.
//!
//! The section is a version, then zstd around a JSON object from question to answer.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::Read;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// A later percache must go on reading every earlier one.
const VERSION: [u8; 4] = 1u32.to_le_bytes();
const MAX_JSON_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Memo {
    answers: RefCell<BTreeMap<String, Box<RawValue>>>,
    /// For more answers, in bytes.
    room: Cell<usize>,
}

impl Memo {
    /// From here on it keeps new answers, up to so many bytes.
    pub fn with_room(self, bytes: usize) -> Self {
        Self { room: bytes.into(), ..self }
    }

    pub fn read(section: &[u8]) -> Option<Self> {
        let mut json = Vec::new();
        zstd::Decoder::new(section.strip_prefix(&VERSION)?).ok()?.take(MAX_JSON_BYTES).read_to_end(&mut json).ok()?;
        Some(Self { answers: serde_json::from_slice(&json).ok()?, room: 0.into() })
    }

    pub fn to_section(&self) -> std::io::Result<Vec<u8>> {
        let mut section = VERSION.to_vec();
        zstd::stream::copy_encode(&serde_json::to_vec(&self.answers)?[..], &mut section, 0)?;
        Ok(section)
    }

    pub fn is_empty(&self) -> bool {
        self.answers.borrow().is_empty()
    }

    /// The code of functions is asked for first, and must leave room for the short names that follow.
    fn keep(&self, question: String, json: Box<RawValue>) {
        let bytes = question.len() + json.get().len();
        if bytes <= self.room.get() / 256 {
            self.room.set(self.room.get() - bytes);
            self.answers.borrow_mut().insert(question, json);
        }
    }

    /// "No answer" is not kept, so that debug files which turn up later can still give one.
    pub fn recall<Answer: Serialize + DeserializeOwned>(
        &self,
        question: impl FnOnce() -> String,
        find: impl FnOnce() -> Option<Answer>,
    ) -> Option<Answer> {
        if self.room.get() == 0 && self.is_empty() {
            return find();
        }
        let question = question();
        let known = self.answers.borrow().get(&question).and_then(|json| serde_json::from_str(json.get()).ok());
        known.or_else(|| {
            let answer = find()?;
            if self.room.get() > 0
                && let Ok(json) = serde_json::value::to_raw_value(&answer)
            {
                self.keep(question, json);
            }
            Some(answer)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_outlive_their_source_and_gaps_are_asked_again() {
        let learning = Memo::default().with_room(1 << 10);
        learning.recall(|| "a".into(), || Some(7));
        learning.recall(|| "b".into(), || None::<u8>);
        let section = learning.to_section().unwrap();
        let memo = Memo::read(&section).unwrap();
        assert_eq!(
            (memo.recall(|| "a".into(), || Some(8)), memo.recall(|| "b".into(), || Some(9))),
            (Some(7), Some(9))
        );
        assert!(Memo::read(&section[..section.len() - 3]).is_none());
    }
}
