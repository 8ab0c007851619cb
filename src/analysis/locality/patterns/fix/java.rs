//! Says what to change for each pattern in a Java program.
//!
//! A Java programmer cannot order or align fields, keep objects by value, or prefetch. What does give control over the
//! layout is an array of primitives, so most of the advice leads there.

use super::{Container, Subject};
use crate::disasm::walk::Motion;
use crate::report::locality::Pattern;

/// `None` where the advice for other languages holds for Java too.
pub fn fix(pattern: Pattern, subject: &Subject) -> Option<String> {
    let is_object = subject.name.type_name.is_some();
    let to_arrays = || {
        format!(
            "Keep {} in arrays of primitives, one for each field and all with the same index, in place of one {} for \
             each element.",
            subject.hot_bytes(),
            subject.element()
        )
    };
    Some(match (pattern, subject.container()) {
        (Pattern::PointerChase | Pattern::RandomAccess, Some(Container::HashTable)) => {
            "Use a map that keeps its keys and values in arrays of primitives, such as those of fastutil or Eclipse \
             Collections. If the keys are dense integers, index an array with them."
                .to_owned()
        }
        (Pattern::PointerChase, Some(Container::Tree)) => {
            "Use a sorted array of primitives with `Arrays.binarySearch`, or a hash table if the order does not matter."
                .to_owned()
        }
        (Pattern::PointerChase, Some(Container::List)) => {
            "Use an `ArrayList` or an `ArrayDeque` in place of the linked list, or an array of primitives if the \
             elements are numbers."
                .to_owned()
        }
        (Pattern::PointerChase, _) if is_object => format!(
            "Keep the fields of {} in arrays of primitives, one for each field, in the order of the walk. Where a link is \
             still needed, make it an `int` index into those arrays.",
            subject.element()
        ),
        (Pattern::ColdBytes | Pattern::ScatteredFields | Pattern::Straddle | Pattern::SetConflict, _) if is_object => {
            to_arrays()
        }
        (Pattern::RandomAccess, _) if is_object || subject.cluster.anchor().motion() == Some(&Motion::Loaded) => {
            to_arrays()
        }
        (Pattern::ScatteredFields | Pattern::Straddle, _) => {
            "Keep each of the values that this loop uses in an array of primitives of its own.".to_owned()
        }
        _ => return None,
    })
}
