//! Turns a diagnosis into a finding: names its fields and its place, and says in words what happens.

use super::Context;
use super::clusters::{Cluster, most_common};
use super::diagnosis::{Conflict, Diagnosis};
use super::fix::{self, Subject};
use super::naming::{self, DataName, Place};
use crate::analysis::declared::declared_member;
use crate::disasm::walk::Motion;
use crate::field_path::FieldPath;
use crate::program::Location;
use crate::report::locality::{
    Caches, FieldAccess, Finding, MAX_POINTS, Pattern, Point, WorkingSet, approximate_bytes,
};
use crate::sorting::OrderBy;

pub const MAX_ACCESSES: usize = 32;

pub fn finding(context: Context, cluster: &Cluster, diagnosis: &Diagnosis) -> Option<Finding> {
    let (pattern, working_set) = diagnosis.pattern.zip(diagnosis.working_set)?;
    let part = if pattern == Pattern::SetConflict { 1.0 } else { diagnosis.beyond_l2 };
    let (symbolizer, anchor) = (context.symbolizer, cluster.anchor());
    let name = DataName::of(symbolizer, cluster.element.as_ref().map_or(anchor, |(_, site)| site));
    let place = Place::of(symbolizer, anchor.code, anchor.calls());
    let latch = anchor.within.map(|within| Location { address: within.latch, ..anchor.code });
    let accesses = accesses(context, cluster, diagnosis);
    let mut fields: Vec<FieldPath> = Vec::new();
    let links_first = accesses.iter().filter(|access| access.is_link).chain(&accesses);
    for field in links_first.filter_map(|access| access.field.clone()) {
        fields.extend(Some(field).filter(|field| !fields.contains(field)));
    }
    let subject =
        Subject { name: &name, place: &place, accesses: &accesses, cluster, diagnosis, caches: context.caches };
    let mut pids: Vec<u32> =
        cluster.sites.iter().flat_map(|site| &site.samples).map(|it| it.code.process.pid).collect();
    pids.sort_unstable();
    pids.dedup();
    Some(Finding {
        pattern,
        percent: context.percent(cluster.weight) * part,
        samples: cluster.waits(),
        explanation: explanation(pattern, &subject, working_set),
        fix: fix::fix(pattern, &subject),
        layout: None,
        declaration: None,
        fields,
        loop_source: latch.and_then(|latch| Place::of(symbolizer, latch, std::iter::empty()).site.source),
        code: anchor.position.file.map(|file| format!("{}+{:#x}", symbolizer.file_name(file), anchor.position.offset)),
        program: symbolizer.recording.tasks.program_name(anchor.code.process).map(str::to_owned),
        pids,
        in_toolchain: false,
        language: place.language.map(fix::language_name),
        element_bytes: diagnosis.element_bytes,
        bytes_used: anchor.walk.is_some().then(|| diagnosis.visit.used().min(diagnosis.loaded)),
        bytes_loaded: Some(diagnosis.loaded),
        stride: diagnosis.stride,
        working_set_bytes: working_set.bytes,
        working_set,
        points: points(cluster),
        accesses,
        object: name.object,
        variable: name.variable,
        type_name: name.type_name,
        region: name.region,
        function: place.site.function,
        source: place.site.source,
        source_path: place.site.source_path,
        declared: cluster.element.as_ref().and_then(|(element, _)| declared_member(&element.layout, element.offset)),
        via: place.site.via,
    })
}

/// Cuts the spans of a visit into fields.
pub fn accesses(context: Context, cluster: &Cluster, diagnosis: &Diagnosis) -> Vec<FieldAccess> {
    let (element, site) = cluster.element.as_ref().map_or((None, cluster.anchor()), |(it, site)| (Some(it), *site));
    let type_size = element.and_then(|element| element.layout.size).filter(|&size| size > 0);
    let size = type_size.or(diagnosis.element_bytes).filter(|&size| size > 0).unwrap_or(1 << 62);
    let start = cluster.start_in_element().unwrap_or(0);
    let in_element = |offset: i64| (i128::from(start) + i128::from(offset)).rem_euclid(size.into()) as u64;
    let offset_of = |site: &super::sites::Site| in_element(site.walk.as_ref().map_or(0, |walk| walk.offset));
    let mut accesses: Vec<FieldAccess> = Vec::new();
    for span in &diagnosis.visit.spans {
        let (mut done, length) = (0, u64::from(span.size).min(size));
        while done < length && accesses.len() < MAX_ACCESSES {
            let offset = in_element(span.offset + done.cast_signed());
            let field =
                naming::field(context.symbolizer, site, offset.wrapping_sub(offset_of(site)).cast_signed(), None);
            let typed = field.as_ref().filter(|_| element.is_some());
            let rest = typed.map_or(length, |field| field.size.saturating_add_signed(field.start).max(1));
            let (field, size) = (field.map(|it| it.path.without_offset().without_indices()), rest.min(length - done));
            done += size;
            let continues = |known: &&mut FieldAccess| {
                known.field == field && (known.offset..=known.offset + known.size).contains(&offset) && field.is_some()
                    || known.offset == offset
            };
            let Some(known) = accesses.iter_mut().find(continues) else {
                accesses.push(FieldAccess {
                    field,
                    offset,
                    size,
                    writes: span.writes,
                    is_link: span.is_link,
                    samples: 0,
                });
                continue;
            };
            known.size = known.size.max(offset + size - known.offset);
            (known.writes, known.is_link) = (known.writes || span.writes, known.is_link || span.is_link);
        }
    }
    for site in &cluster.sites {
        let holds_it = |access: &&mut FieldAccess| offset_of(site).wrapping_sub(access.offset) < access.size;
        accesses.iter_mut().find(holds_it).into_iter().for_each(|access| access.samples += site.waits());
    }
    accesses.order_by_cached_key(|access| access.offset);
    accesses
}

/// Consecutive samples of the busiest thread, from the middle of the run. A slow scan would show only part of one
/// pass that way, so samples are skipped for as long as most neighbours stay close together.
fn points(cluster: &Cluster) -> Vec<Point> {
    let mut own = cluster.sightings();
    let thread = most_common(own.iter().map(|sighting| sighting.kept.tid)).map(|(tid, _)| tid);
    own.retain(|sighting| Some(sighting.kept.tid) == thread);
    let addresses = || own.iter().map(|sighting| sighting.address);
    let span = addresses().max().unwrap_or(0) - addresses().min().unwrap_or(0);
    let stays_close = |gap: &usize| {
        let pairs = addresses().zip(addresses().skip(*gap));
        pairs.filter(|(one, other)| one.abs_diff(*other) <= span / 32).count() * 4 >= own.len() * 3
    };
    let gaps = (1..16).map(|shift| 1 << shift).take_while(|gap| gap * MAX_POINTS <= own.len());
    let gap = gaps.take_while(stays_close).last().unwrap_or(1);
    let shown = own.iter().skip(own.len().saturating_sub(gap * MAX_POINTS) / 2).step_by(gap).take(MAX_POINTS);
    let first = shown.clone().next().map_or(0, |sighting| sighting.kept.code.time);
    shown.map(|it| Point { seconds: (it.kept.code.time - first) as f64 / 1e9, address: it.address }).collect()
}

fn against_caches(set: WorkingSet, caches: Caches) -> String {
    let l2 = format!("{}{}", if caches.assumed { "perhaps " } else { "" }, approximate_bytes(caches.l2_bytes));
    match caches.l3_bytes.filter(|_| set.exceeds_level == Some(3)) {
        Some(l3) => format!("{set} of data, while L2 holds {l2} and L3 holds {}", approximate_bytes(l3)),
        None => format!("{set} of data, while L2 holds {l2}"),
    }
}

fn in_conflict(Conflict { lines, sets }: Conflict, caches: Caches) -> String {
    let sets = if sets == 1 { "one set".to_owned() } else { format!("{sets} sets") };
    format!("{lines} cache lines compete for {sets} of L1, and a set holds only {}", caches.l1_ways)
}

fn explanation(pattern: Pattern, subject: &Subject, set: WorkingSet) -> String {
    let Subject { diagnosis, caches, .. } = *subject;
    let (line, loaded, used) = (caches.line_size, diagnosis.loaded, diagnosis.visit.used().min(diagnosis.loaded));
    let size = against_caches(set, caches);
    let lines = format!("{:.1}", loaded as f64 / line as f64).replace(".0", "");
    let needed = if used <= line { "one".to_owned() } else { used.div_ceil(line).to_string() };
    let apart = diagnosis.stride.map(|stride| format!("{} bytes", stride.unsigned_abs()));
    match pattern {
        Pattern::ColdBytes => {
            let element = diagnosis.element_bytes.unwrap_or(loaded);
            format!(
                "The loop uses {used} of every {element} bytes, but the cache loads {loaded} bytes to get them. The \
                 loop goes through {size}."
            )
        }
        Pattern::ScatteredFields => format!(
            "For each element, the loop touches {lines} cache lines to get {used} bytes, which would fit in {needed}. \
             It jumps between elements across {size}."
        ),
        Pattern::Straddle => format!(
            "For each element, the loop touches {lines} cache lines. It would touch {needed} if every element started \
             at the start of a cache line. It jumps between elements across {size}."
        ),
        Pattern::Strided => {
            let conflict = diagnosis.conflict.map(|it| format!(" At this stride, {}.", in_conflict(it, caches)));
            format!(
                "The inner loop jumps {} at each step, and uses {used} of the {loaded} bytes that the cache loads \
                 there. It only comes back for the rest later. The loop goes through {size}.{}",
                apart.as_deref().unwrap_or("to another row"),
                conflict.unwrap_or_default()
            )
        }
        Pattern::PointerChase => {
            let link = subject.members(|access| access.is_link).unwrap_or_else(|| "the load before it".to_owned());
            format!(
                "Each step takes its address from {link}, so the CPU has to wait for one load before it can start the \
                 next. The steps jump around in {size}."
            )
        }
        Pattern::RandomAccess => match subject.cluster.anchor().motion() {
            Some(Motion::Loaded) => format!("The loop follows pointers to scattered places in {size}."),
            Some(_) => format!("The accesses land at random in {size}."),
            None => format!(
                "The accesses land at random in {size}. The code could not be analysed, so this may also be a pointer \
                 chase or a long stride."
            ),
        },
        Pattern::SetConflict => {
            let conflict = diagnosis.conflict.map(|conflict| in_conflict(conflict, caches)).unwrap_or_default();
            match apart.filter(|_| !subject.cluster.is_crowded) {
                Some(apart) => format!(
                    "{conflict}. The data would fit in the cache, but addresses that are {apart} apart fall in the \
                     same sets."
                ),
                None => format!(
                    "{conflict}. The data would fit in the cache, but addresses that are a large power of two apart \
                     fall in the same sets."
                ),
            }
        }
        Pattern::Streaming => {
            let part = if used == loaded { "every byte".to_owned() } else { format!("{used} of every {loaded} bytes") };
            format!(
                "The loop uses {part} that it loads, in order, and goes through {size}. No layout would help much. To \
                 make it faster, use less data or make fewer passes over it."
            )
        }
    }
}
