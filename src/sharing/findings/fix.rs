//! What to change, in the program's own language.

use super::fields::Fields;
use crate::sharing::contended::Contended;
use crate::symbols::Language;

pub fn advice(_: &Contended, _: &Fields, _: Option<Language>, _: u64) -> Option<String> {
    None
}
