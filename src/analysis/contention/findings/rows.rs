//! Merges the touches of a line into the accesses that a finding lists.
//!
//! Taking a mutex reads and writes several of its words, and the user sees only one call. So all that one thread does
//! to one field from one source line is first merged into one row, which spans those bytes and is a write if any of
//! them is written. Rows that would then print alike are merged, whatever their threads.

use std::cmp::Reverse;

use super::fields::LineFields;
use crate::analysis::SourceSite;
use crate::analysis::contention::contended::Touch;
use crate::analysis::declared::{declared_member, declared_variable};
use crate::program::{Location, Program, Symbolizer};
use crate::recording::is_kernel_address;
use crate::report::findings::{Declared, LineAccess};
use crate::sorting::{OrderBy, SortedMap};

/// The bytes that a row covers, and what is done to them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    offset: u64,
    /// `None` if the size of any access is not known.
    size: Option<u64>,
    writes: bool,
    is_atomic: bool,
}

impl Span {
    fn of(touch: &Touch, line_size: u64) -> Self {
        let Touch { size, writes, is_atomic, .. } = *touch;
        Self { offset: touch.data.address & (line_size - 1), size, writes, is_atomic }
    }

    fn with(self, other: Self) -> Self {
        let offset = self.offset.min(other.offset);
        let end = |span: Self| span.offset.checked_add(span.size?);
        let size = end(self).zip(end(other)).map(|(one, other)| one.max(other) - offset);
        Self { offset, size, writes: self.writes || other.writes, is_atomic: self.is_atomic || other.is_atomic }
    }
}

/// `sites` has the source site of each touch.
pub fn accesses(
    touches: &[Touch],
    fields: &LineFields,
    sites: &[SourceSite],
    line_size: u64,
    symbolizer: &Symbolizer,
) -> Vec<LineAccess> {
    let mut rows = SortedMap::<_, (Span, Vec<(&Touch, &SourceSite)>)>::new();
    for (touch, site) in touches.iter().zip(sites) {
        let span = Span::of(touch, line_size);
        let field = fields.get(touch).map(|field| field.path.to_string());
        let names =
            (field, &site.function, &site.source, site.function.is_none().then(|| instruction_name(touch, symbolizer)));
        // Two elements of an array can have one name, so a field is told by where it starts.
        let row = rows.entry((names, touch.tid, fields.start(touch).ok_or(span))).or_insert((span, Vec::new()));
        row.0 = row.0.with(span);
        row.1.push((touch, site));
    }
    let mut alike = SortedMap::<_, Vec<(&Touch, &SourceSite)>>::new();
    for ((names, ..), (span, group)) in rows {
        alike.entry((span, names)).or_default().extend(group);
    }
    let mut accesses: Vec<LineAccess> =
        alike.into_iter().map(|((span, _), group)| access(span, &group, fields, symbolizer)).collect();
    accesses.order_by_key(|access| (access.offset, !access.writes, Reverse(access.samples), !access.atomic));
    for index in 0..accesses.len() {
        let earlier = &accesses[..index];
        let access = &accesses[index];
        let on_same_bytes = || earlier.iter().rev().take_while(|other| other.offset == access.offset);
        accesses[index].is_repeat =
            access.tids.iter().all(|tid| on_same_bytes().any(|other| other.tids.binary_search(tid).is_ok()));
    }
    accesses
}

fn declared(touch: &Touch, fields: &LineFields, symbolizer: &Symbolizer) -> Option<Declared> {
    let member = fields.object(touch).and_then(|object| declared_member(&object.layout, object.offset));
    member.or_else(|| Some(declared_variable(&symbolizer.variable(touch.data).ok()?.place?)))
}

/// The instruction, as `app+0x1234`.
fn instruction_name(touch: &Touch, symbolizer: &Symbolizer) -> Option<String> {
    let mapping =
        symbolizer.mapping(touch.code()).filter(|mapping| mapping.has_file && !is_kernel_address(touch.ip))?;
    Some(format!("{}+{:#x}", symbolizer.file_name(mapping.file), mapping.file_offset(touch.ip)))
}

fn access(span: Span, group: &[(&Touch, &SourceSite)], fields: &LineFields, symbolizer: &Symbolizer) -> LineAccess {
    let &(touch, site) = group.iter().rev().max_by_key(|(touch, _)| touch.samples).expect("a group has a member");
    let threads: SortedMap<u32, Location> = group.iter().map(|(touch, _)| (touch.tid, touch.data)).collect();
    let name = |(&tid, location): (&u32, &Location)| {
        symbolizer.recording.tasks.name_within(tid, location.process).map(str::to_owned)
    };
    LineAccess {
        offset: span.offset,
        size: span.size,
        writes: span.writes,
        atomic: span.is_atomic,
        tids: threads.keys().copied().collect(),
        thread_names: threads.iter().map(name).collect(),
        field: fields.get(touch).map(|field| field.path.clone()),
        declared: declared(touch, fields, symbolizer),
        function: site.function.clone(),
        source: site.source.clone(),
        source_path: site.source_path.clone(),
        via: site.via.clone(),
        is_in_library: site.is_in_library,
        is_library_field: symbolizer.jvms.is_library_object(touch.code(), touch.data),
        ip: touch.ip,
        code: instruction_name(touch, symbolizer),
        samples: group.iter().map(|(touch, _)| touch.samples).sum(),
        is_repeat: false,
    }
}
