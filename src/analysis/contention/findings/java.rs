//! Says what to change in a Java program.
//!
//! Java has no way to align or to order fields, so the advice depends on what kind of memory is shared rather than on
//! where the borders are.

use std::cmp::Reverse;

use super::fields::LineFields;
use crate::analysis::contention::contended::{Contended, Touch};
use crate::perfdata::jvm::{Class, Shape, is_library_class};
use crate::program::{JAVA_HEADER, JavaMemory, Symbolizer, simple_class_name};
use crate::report::findings::Verdict;
use crate::report::first_few;
use crate::sorting::SortedSet;
use crate::symbols::Field;

const CONTENDED: &str = "`@Contended`, which needs `-XX:-RestrictContended` to run and \
                         `--add-exports java.base/jdk.internal.vm.annotation=ALL-UNNAMED` to compile";

/// What the threads write on a line.
struct Written<'a> {
    /// Of the busiest write.
    class: &'a Class,
    /// The fields of that class that are written.
    members: Vec<String>,
    /// Whether the trouble is that the line holds more than one object.
    has_neighbours: bool,
}

/// `None` for a line that is not Java's, such as one in a native library that the program calls.
pub fn advice(line: &Contended, fields: &LineFields, symbolizer: &Symbolizer, line_size: u64) -> Option<String> {
    let jvms = &symbolizer.jvms;
    let is_java = |touch: &Touch| {
        jvms.is_java_code(touch.code()) || jvms.is_runtime_code(touch.code()) || jvms.is_managed(touch.data)
    };
    if !line.touches.iter().any(is_java) || line.verdict == Verdict::Unknown {
        return None;
    }
    let typed = || line.touches.iter().filter_map(|it| Some((it, jvms.memory(it.code(), it.data)?, fields.get(it)?)));
    let busiest = typed().min_by_key(|(touch, ..)| Reverse((touch.writes, touch.samples)));
    let written = match busiest.map(|(_, memory, _)| memory) {
        Some(JavaMemory::CardTable { is_marked_conditionally }) => {
            return Some(cards(is_marked_conditionally, line_size));
        }
        Some(memory @ JavaMemory::Object(class)) => {
            let writes = typed().filter(|(touch, other, _)| touch.writes && *other == memory);
            let members = SortedSet::from_iter(writes.filter_map(|(.., field)| field.member.clone()));
            // The elements of an array and its length have different starts, though they are one object.
            let start = |(touch, other, field): (&Touch, _, &Field)| match other {
                JavaMemory::Object(Class { shape: Shape::Array { .. }, .. }) => None,
                _ => field.root_start.map(|start| touch.data.address.wrapping_add_signed(start)),
            };
            // Padding around an object does not help if different threads write its own fields.
            let writers = typed().filter(|(touch, other, _)| touch.writes && *other == memory);
            let writers = Vec::from_iter(writers.map(|it| (start(it), it.0.tid, &it.2.member)));
            let is_divided = writers.iter().any(|&(object, tid, member)| {
                let is_rival = |other: &(_, _, _)| other.0 == object && other.1 != tid && other.2 != member;
                let writes_it_too = |other: &(_, u32, _)| writers.contains(&(object, other.1, member));
                object.is_some() && writers.iter().any(|other| is_rival(other) && !writes_it_too(other))
            });
            let has_neighbours = !is_divided && SortedSet::from_iter(typed().map(start)).len() > 1;
            Some(Written { class, members: members.into_iter().collect(), has_neighbours })
        }
        None => None,
    };
    Some(match (line.verdict, written) {
        (Verdict::TrueSharing, written) => share_less(written.as_ref()),
        (_, Some(written)) => separate(&written, line.line_count > 1, line_size),
        (_, None) => format!(
            "keep what each thread writes at least {line_size} bytes from what the others use. Space out the indices \
             of an array or buffer. Mark a field or a class with {CONTENDED}."
        ),
    })
}

fn cards(is_marked_conditionally: bool, line_size: u64) -> String {
    const HEAP_BYTES_PER_CARD: u64 = 512;
    let reach = (line_size * HEAP_BYTES_PER_CARD) >> 10;
    let cause = format!(
        "Storing a reference marks a byte of the collector's card table, where a cache line covers {reach} KiB."
    );
    match is_marked_conditionally {
        false => format!("run the JVM with `-XX:+UseCondCardMark`, which skips a mark that is already set. {cause}"),
        true => {
            format!("store references less often, or let each thread allocate the objects that it stores into. {cause}")
        }
    }
}

fn share_less(written: Option<&Written>) -> String {
    let advice = match written {
        Some(written) if written.members == [JAVA_HEADER] => {
            "Lock the object less often, or split it into several locks."
        }
        Some(Written { class, .. }) if class.name.starts_with("java.util.concurrent.locks.") => {
            "Take the lock less often, or split it into several locks."
        }
        Some(Written { class, .. }) if class.name == "java.util.Random" => "Use `ThreadLocalRandom`.",
        _ => {
            "For a counter, use a `LongAdder`. For a lock, take it less often or split it. Otherwise give each thread \
             a copy of its own, and combine them at the end."
        }
    };
    format!("Padding does not help: the threads need the same bytes. {advice}")
}

fn separate(Written { class, members, has_neighbours }: &Written, is_spread: bool, line_size: u64) -> String {
    let (name, longs) = (simple_class_name(&class.name), line_size / 8);
    let quoted: Vec<String> = members.iter().map(|member| format!("`{member}`")).collect();
    let (fields, each) = match &quoted[..] {
        [one] => (one.clone(), "it"),
        [one, other] => (format!("{one} and {other}"), "each"),
        _ => (first_few(&quoted, 4), "each"),
    };
    match &class.shape {
        _ if members == &[JAVA_HEADER] => format!(
            "`synchronized` writes the header of its `{name}`, so give each lock a cache line of its own: lock an \
             object of a class that has {longs} unused `long` fields."
        ),
        Shape::Array { element, .. } => {
            let count = line_size.div_ceil(element.bytes.max(1).into());
            match is_spread {
                true => format!(
                    "give each thread its own range of the `{name}`, many times {count} elements long, instead of \
                     neighbouring elements."
                ),
                false => format!(
                    "keep different threads' elements at least {count} indices apart in the `{name}`, and leave its \
                     first and last {count} elements unused: use index `(i + 1) * {count}` for thread `i`. If the \
                     elements are parts of one sum, a `LongAdder` does that for you."
                ),
            }
        }
        Shape::Statics { .. } => format!(
            "`@Contended` has no effect on static fields, so move {fields} out of `{name}`. Put {each} in a `static \
             final` object of its own, padded by inheritance: {longs} unused `long` fields in a superclass, and \
             {longs} in a subclass. For a counter, a `LongAdder` will do."
        ),
        Shape::Instance { .. } if is_library_class(&class.name) && *has_neighbours => format!(
            "give each `{name}` a cache line of its own: use a subclass that adds {longs} unused `long` fields, or \
             allocate each in the thread that writes it. For a counter, a `LongAdder` will do."
        ),
        Shape::Instance { .. } if is_library_class(&class.name) => format!(
            "the layout of `{name}` is not yours to change, so give each thread its own, or use it less often, in \
             batches."
        ),
        Shape::Instance { .. } if *has_neighbours => format!(
            "give each `{name}` a cache line of its own: mark the class with {CONTENDED}. Or pad it by inheritance, \
             with {longs} unused `long` fields in a superclass and {longs} in a subclass."
        ),
        Shape::Instance { .. } => format!(
            "give {fields} {}: mark {each} with {CONTENDED}. Or pad by inheritance: make {each} a `long` in a class of \
             its own, and give that class a superclass and a subclass with {longs} unused `long` fields each. Padding \
             within one class does not work, because the JVM reorders its fields.",
            if quoted.len() == 1 { "a cache line of its own" } else { "a cache line each" }
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perfdata::jvm::ValueType;

    fn fix(name: &str, shape: Shape, members: &[&str], has_neighbours: bool) -> String {
        let class = Class { id: 0, name: name.to_owned(), header_bytes: 12, shape };
        let members = members.iter().map(|&member| member.to_owned()).collect();
        separate(&Written { class: &class, members, has_neighbours }, false, 64)
    }

    #[test]
    fn each_kind_of_memory_gets_advice_that_works_for_it() {
        let instance = || Shape::Instance { bytes: 24, ancestors: Vec::new(), fields: Vec::new() };
        let fields = fix("app.Queue", instance(), &["put", "taken"], false);
        assert!(
            fields.starts_with("give `put` and `taken` a cache line each") && fields.contains("-XX:-RestrictContended")
        );
        assert!(fix("app.Tally", instance(), &["count"], true).starts_with("give each `Tally` a cache line"));
        let atomics = fix("java.util.concurrent.atomic.AtomicLong", instance(), &["value"], true);
        assert!(atomics.contains("subclass") && !atomics.contains("Contended"));
        let statics = fix("app.Main", Shape::Statics { bytes: 120, fields: Vec::new() }, &["sent"], false);
        assert!(statics.contains("no effect on static fields"));
        let element = ValueType { name: "int".to_owned(), bytes: 4, is_reference: false };
        assert!(fix("int[]", Shape::Array { first_element: 16, element }, &[], false).contains("16 indices apart"));
        assert!(fix("java.lang.Object", instance(), &[JAVA_HEADER], true).contains("each lock"));
    }
}
