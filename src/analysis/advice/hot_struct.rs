//! Shows how the members of a struct are used, and proposes the layout that would serve its loops better.
//!
//! There are three changes, one for each pattern that a layout can cure:
//!
//! - **Order**, for scattered fields. The members that one visit uses go first, with the most strictly aligned at the
//!   front so that no hole opens between them. The members of the other loops follow, and then the rest as they were.
//! - **Split**, for cold bytes. The members that the scan does not use move to a second struct, in a parallel array. A
//!   pointer from the hot part to the cold one was rejected: it would be loaded and not used, which is the fault itself.
//! - **Align**, for elements that lie across two cache lines.
//!
//! A proposal is made only if it lowers the number of cache lines that a visit touches, or for a split if it at least
//! halves the element. Moving members together must not create false sharing, so members with different writers are
//! put in different sections, which never share a cache line.

use std::cmp::Reverse;
use std::ops::Range;

use super::words::{last_identifier, listed};
use super::{Plan, Proposal, Proposer, Struct, dialect, present_layout, record_name, short_place};
use crate::report::declaration::{Heat, HotStruct, Part, PartKind, StructAdvice, StructLayout};
use crate::report::findings::Region;
use crate::sorting::{OrderBy, SortedSet};
use crate::symbols::{Bits, Language, Layout, Member};

/// An alignment costs memory, so it is added to a new order only if it saves this many cache lines in a visit.
const WORTH_ALIGNING: f64 = 0.1;
/// Allocators start their blocks at multiples of this.
const ALLOCATOR_ALIGNMENT: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Order,
    Split,
    Align,
}

/// Some bytes of an object that a loop touches.
#[derive(Clone, Debug)]
pub struct Use {
    pub bytes: Range<u64>,
    /// The waits there, as a share of the program.
    pub percent: f64,
    pub writes: bool,
}

/// What one loop does to each object that it visits.
#[derive(Clone, Debug, Default)]
pub struct Visit {
    pub uses: Vec<Use>,
    /// The threads that run the loop.
    pub threads: SortedSet<u32>,
    /// The change that its pattern calls for.
    pub change: Option<Change>,
}

/// All that is known of the use of one struct.
#[derive(Clone)]
pub struct Usage<'a> {
    pub layout: &'a Layout,
    /// The costliest first.
    pub visits: Vec<Visit>,
    /// The position in `visits` of the loop that the layout is shown for.
    pub subject: usize,
    /// How far into a cache line each object starts, if that is the same for all.
    pub start: Option<u64>,
    pub region: Region,
    /// The variable that holds the objects, or points to them.
    pub array: Option<&'a str>,
}

fn bytes_of(member: &Member) -> Range<u64> {
    member.offset..member.offset.saturating_add(member.bits.map(Bits::bytes).or(member.layout.size).unwrap_or(u64::MAX))
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

impl Visit {
    fn touches(&self, bytes: &Range<u64>) -> bool {
        self.uses.iter().any(|used| !overlap(&used.bytes, bytes).is_empty())
    }

    pub fn percent(&self) -> f64 {
        self.uses.iter().map(|used| used.percent).sum()
    }

    /// The visit as the type of one member sees it.
    pub fn within(&self, member: &Member) -> Self {
        let inside = |used: &Use| {
            let part = Some(overlap(&used.bytes, &bytes_of(member))).filter(|part| !part.is_empty())?;
            Some(Use { bytes: part.start - member.offset..part.end - member.offset, ..used.clone() })
        };
        let uses: Vec<Use> = self.uses.iter().filter_map(inside).collect();
        let threads = if uses.is_empty() { SortedSet::new() } else { self.threads.clone() };
        Self { uses, threads, change: self.change }
    }
}

impl<'a> Usage<'a> {
    fn visit(&self) -> &Visit {
        &self.visits[self.subject]
    }

    fn writers(&self, bytes: &Range<u64>) -> SortedSet<u32> {
        let writes =
            |visit: &&Visit| visit.uses.iter().any(|used| used.writes && !overlap(&used.bytes, bytes).is_empty());
        self.visits.iter().filter(writes).flat_map(|visit| visit.threads.iter().copied()).collect()
    }

    fn heat(&self, part: &Part) -> Option<Heat> {
        let bytes = part.offset..part.offset.saturating_add(part.size);
        let starting_here =
            self.visits.iter().flat_map(|visit| &visit.uses).filter(|used| bytes.contains(&used.bytes.start));
        (part.kind != PartKind::Hole && self.visits.iter().any(|visit| visit.touches(&bytes))).then(|| Heat {
            percent: starting_here.fold(0.0, |sum, used| sum + used.percent),
            hot: self.visit().touches(&bytes),
            writers: self.writers(&bytes).into_iter().collect(),
        })
    }

    /// Goes down to the struct that the user can change, as from `Mutex<Order>` to `Order`.
    fn narrowed(self) -> Self {
        let Some(record) = self.layout.record().filter(|record| record.is_library || record.is_wrapper) else {
            return self;
        };
        let used = |member: &&Member| {
            let parts = self.visit().uses.iter().map(|used| overlap(&used.bytes, &bytes_of(member)));
            (parts.fold(0u64, |sum, part| sum.saturating_add(part.end.saturating_sub(part.start))), member.layout.size)
        };
        let Some(member) = record.members.iter().filter(|member| member.layout.record().is_some()).max_by_key(used)
        else {
            return self;
        };
        let start = self.start.filter(|_| member.offset == 0 && member.layout.size == self.layout.size);
        let visits = self.visits.iter().map(|visit| visit.within(member)).collect();
        let inner = Self { layout: &member.layout, start, visits, ..self }.narrowed();
        let is_own = inner.layout.record().is_some_and(|record| !record.is_library);
        if is_own && !inner.visit().uses.is_empty() { inner } else { self }
    }

    /// Puts some members in sections, so that no section has members with different writers. Those that nobody writes
    /// stay in the first. `reader` has the threads that use the first section, if it would otherwise have no writer.
    fn sections(&self, of: &Struct<'_>, order: &[usize], reader: Option<&Visit>) -> Vec<Vec<usize>> {
        let writers = |&index: &usize| Some(self.writers(&bytes_of(&of.members[index]))).filter(|set| !set.is_empty());
        let is_hot = |index: &&usize| reader.is_none_or(|visit| visit.touches(&bytes_of(&of.members[**index])));
        let first = order.iter().filter(is_hot).find_map(writers).or(reader.map(|visit| visit.threads.clone()));
        let mut sections = vec![(first, Vec::new())];
        for index in order {
            let own = writers(index);
            // Nothing may follow a flexible array.
            let is_flexible = of.members[*index].layout.size.is_none();
            match sections.iter().position(|(key, _)| own.is_none() || *key == own) {
                Some(_) if is_flexible && own.is_none() => {
                    sections.last_mut().into_iter().for_each(|(_, last)| last.push(*index))
                }
                Some(position) => sections[position].1.push(*index),
                None => sections.push((own, vec![*index])),
            }
        }
        sections.into_iter().map(|(_, members)| members).collect()
    }
}

/// The members that some visits use, visit by visit, each packed without holes.
fn used_members<'a>(of: &Struct<'_>, visits: impl Iterator<Item = &'a Visit>, line_size: u64) -> Vec<usize> {
    let mut order: Vec<usize> = Vec::new();
    for visit in visits {
        let is_new = |index: &usize| {
            let member = &of.members[*index];
            !order.contains(index) && member.layout.size.is_some() && visit.touches(&bytes_of(member))
        };
        let mut own: Vec<usize> = of.fields().into_iter().filter(is_new).collect();
        let rank = |member: &Member| (member.layout.size > Some(line_size), Reverse(member.required_alignment()));
        own.order_by_cached_key(|&index| rank(&of.members[index]));
        order.extend(own);
    }
    order
}

/// Finds a member of a new layout in the old one.
fn former<'a>(part: &Part, before: &'a StructLayout) -> Option<&'a Part> {
    let is_same = |old: &&Part| (old.kind, &old.name, &old.type_name) == (part.kind, &part.name, &part.type_name);
    let mut alike = before.parts.iter().filter(is_same).filter(|old| old.kind != PartKind::Hole);
    alike.clone().find(|old| old.size == part.size).or(alike.next())
}

struct Planner<'a, 'b> {
    usage: &'a Usage<'a>,
    of: &'a Struct<'a>,
    before: &'a StructLayout,
    proposer: &'a mut Proposer<'b>,
}

impl Planner<'_, '_> {
    /// Where in a cache line the objects of a layout start, if that is the same for all.
    fn start_of(&self, layout: &StructLayout, is_aligned: bool) -> Option<u64> {
        let line_size = self.proposer.line_size;
        let is_anew = is_aligned || layout.alignment >= Some(line_size);
        (if is_anew { Some(0) } else { self.usage.start }).filter(|_| layout.size.is_multiple_of(line_size))
    }

    /// The cache lines that a visit touches, on average over the places at which an object can start.
    fn lines_touched(&self, layout: &StructLayout, is_aligned: bool) -> f64 {
        let line_size = self.proposer.line_size;
        let moved =
            layout.parts.iter().filter_map(|part| Some((part, former(part, self.before)?))).flat_map(|(part, old)| {
                let bytes = old.offset..old.offset.saturating_add(old.size);
                let used = self.usage.visit().uses.iter().map(move |used| overlap(&used.bytes, &bytes));
                let new = move |byte: u64| (byte - old.offset).saturating_add(part.offset);
                used.filter(|used| !used.is_empty()).map(move |used| (new(used.start), new(used.end - 1)))
            });
        let moved: Vec<(u64, u64)> = moved.collect();
        let base = layout.alignment.unwrap_or(1).max(ALLOCATOR_ALIGNMENT);
        let step = 1 << (layout.size | base | line_size).trailing_zeros();
        let starts: Vec<u64> =
            self.start_of(layout, is_aligned).map_or((0..line_size).step_by(step).collect(), |start| vec![start]);
        let lines = |&start: &u64| {
            let line = |byte: u64| byte.saturating_add(start) / line_size;
            let spans = moved.iter().flat_map(|&(first, last)| (line(first)..=line(last)).take(1 << 10));
            spans.collect::<SortedSet<u64>>().len()
        };
        starts.iter().map(lines).sum::<usize>() as f64 / starts.len() as f64
    }

    fn names(&self, members: &[usize]) -> String {
        listed(&members.iter().map(|&index| self.of.member_name(index)).collect::<Vec<_>>())
    }

    fn on_allocation(&self, layout: &StructLayout) -> Option<String> {
        let alignment = layout.alignment.filter(|&alignment| Some(alignment) > self.before.alignment)?;
        dialect(self.of.layout.language).allocation(self.usage.region, Some(&layout.name), alignment)
    }

    fn on_writers(&self, sections: &[Vec<usize>]) -> Option<String> {
        let firsts: Vec<usize> = sections.iter().skip(1).map(|section| section[0]).collect();
        (!firsts.is_empty())
            .then(|| format!("Start a new cache line at {}, because other threads write there.", self.names(&firsts)))
    }

    fn order(&mut self) -> Option<(Proposal, Vec<Option<String>>)> {
        let (usage, of, line_size) = (self.usage, self.of, self.proposer.line_size);
        let scattered = || usage.visits.iter().filter(|visit| visit.change == Some(Change::Order));
        let hot = used_members(of, scattered(), line_size);
        let used = used_members(of, scattered().chain(&usage.visits), line_size);
        let rest: Vec<usize> = of.fields().into_iter().filter(|index| !used.contains(index)).collect();
        let mut packed = rest.clone();
        let rank = |member: &Member| (member.layout.size.is_none(), Reverse(member.required_alignment()));
        packed.order_by_cached_key(|&index| rank(&of.members[index]));
        let mut best: Option<(Plan, Proposal)> = None;
        // The rest keep their order, unless holes between them would make the struct larger than it has to be.
        for rest in [rest, packed] {
            let sections = usage.sections(of, &[&used[..], &rest].concat(), Some(usage.visit()));
            let plan = Plan { sections, ..Plan::default() };
            let proposal = self.proposer.rearrange(of, &plan)?;
            let size = proposal.layouts[0].size;
            if best.as_ref().is_none_or(|(_, best)| best.layouts[0].size > self.before.size.max(size)) {
                best = Some((plan, proposal));
            }
        }
        let (plan, mut proposal) = best?;
        let hot_bytes =
            hot.iter().fold(0u64, |sum, &index| sum.saturating_add(of.members[index].layout.size.unwrap_or(0)));
        let alignment = hot_bytes.min(line_size).next_power_of_two();
        let aligned = self.proposer.rearrange(of, &Plan { alignment: Some(alignment), ..plan.clone() })?;
        let mut lines = self.lines_touched(&proposal.layouts[0], false);
        let mut on_alignment = None;
        if self.lines_touched(&aligned.layouts[0], true) + WORTH_ALIGNING <= lines {
            (lines, proposal) = (self.lines_touched(&aligned.layouts[0], true), aligned);
            let how = dialect(of.layout.language).how_to_align(alignment);
            on_alignment = Some(format!(
                "Align the struct to {alignment} bytes, {how}, so that these fields never lie across two cache \
                     lines."
            ));
        }
        let lines_before = self.lines_touched(self.before, false);
        let count = |lines: f64| format!("{lines:.1}").replace(".0", "");
        let change = format!(
            "Put {} first in `{}`, in that order. The loop then touches {} cache line{} per element instead of {}.",
            self.names(&hot),
            of.name,
            count(lines),
            if count(lines) == "1" { "" } else { "s" },
            count(lines_before)
        );
        let is_rust = of.layout.language == Some(Language::Rust);
        let on_rust = (is_rust && proposal.declaration.is_none())
            .then(|| "Add `#[repr(C)]`, since Rust otherwise chooses the order itself.".to_owned());
        let sentences = vec![
            Some(change),
            on_rust,
            self.on_writers(&plan.sections),
            on_alignment,
            self.on_allocation(&proposal.layouts[0]),
        ];
        (lines + WORTH_ALIGNING <= lines_before).then_some((proposal, sentences))
    }

    fn split(&mut self) -> Option<(Proposal, Vec<Option<String>>)> {
        let (usage, of) = (self.usage, self.of);
        // A loop that costs nearly as much keeps its members too, or it would have to load both parts.
        let matters =
            |visit: &&Visit| visit.change == Some(Change::Split) || visit.percent() * 2.0 >= usage.visit().percent();
        let hot = used_members(of, usage.visits.iter().filter(matters), self.proposer.line_size);
        let cold: Vec<usize> = of.fields().into_iter().filter(|index| !hot.contains(index)).collect();
        let plan =
            |members: &[usize]| Plan { sections: usage.sections(of, members, None), is_lean: true, ..Plan::default() };
        let proposal = self.proposer.split(of, &plan(&hot), &plan(&cold))?;
        let [hot_part, cold_part] = &proposal.layouts[..] else { return None };
        let array = usage.array.map_or("items", last_identifier);
        let syntax = dialect(of.layout.language).syntax()?;
        let (second, example) = (syntax.new_variable(array, "cold"), of.member_name(*cold.first()?));
        let text = format!(
            "Split `{}` in two, so that this loop goes through {} bytes per element instead of {}. Leave {} in it, \
             and move {} to a new `{}`. Store the new structs in a second array of the same length, at the same \
             index: `{array}[i].{example}` becomes `{second}[i].{example}`. The compiler points at each use that has \
             to change. Code that adds, removes or reorders elements has to do so in both arrays.",
            of.name,
            hot_part.size,
            self.before.size,
            self.names(&hot),
            self.names(&cold),
            cold_part.name
        );
        let sentences = vec![
            Some(text),
            self.on_writers(&plan(&hot).sections),
            self.on_allocation(hot_part),
            self.on_allocation(cold_part),
        ];
        (hot_part.size <= self.before.size / 2).then_some((proposal, sentences))
    }

    fn align(&mut self) -> Option<(Proposal, Vec<Option<String>>)> {
        let (of, dialect) = (self.of, dialect(self.of.layout.language));
        let alignment = self.before.size.min(self.proposer.line_size).next_power_of_two();
        let proposal = self.proposer.rearrange(of, &Plan::aligning(of, alignment))?;
        let after = &proposal.layouts[0];
        let grows = (after.size > self.before.size)
            .then(|| format!("That pads it from {} to {} bytes.", self.before.size, after.size));
        let change = format!(
            "Start each `{}` at a multiple of {alignment} bytes, {}.",
            of.name,
            dialect.how_to_align(alignment)
        );
        let by_hand = (self.usage.start.is_some_and(|start| !start.is_multiple_of(alignment))
            && after.alignment > self.before.alignment)
            .then(|| {
                format!(
                    "If you place the elements in a buffer yourself, start the first at a multiple of {alignment}, too."
                )
            });
        let sentences = vec![Some(change), grows, self.on_allocation(after), by_hand];
        let changes = (after.size, after.alignment) != (self.before.size, self.before.alignment);
        let helps = self.lines_touched(after, true) < self.lines_touched(self.before, false);
        (changes && helps).then_some((proposal, sentences))
    }
}

/// Returns `None` if the type is no record, or the subject is not among the visits.
pub fn advise(usage: Usage<'_>, proposer: &mut Proposer<'_>) -> Option<StructAdvice> {
    let change = usage.visits.get(usage.subject)?.change;
    // Aligning what a library's type holds would not align that type.
    let usage = if change == Some(Change::Align) { usage } else { usage.narrowed() };
    let name = record_name(usage.layout).or(usage.array.map(str::to_owned))?;
    let mut before = present_layout(usage.layout, name.clone())?;
    before.parts.iter_mut().for_each(|part| part.heat = usage.heat(part));
    let place = proposer.place_of(usage.layout);
    let mut advice = StructAdvice {
        layout: HotStruct {
            type_name: name.clone(),
            source: place.as_ref().map(short_place),
            source_path: place.map(|place| place.file.to_string()),
            line_size: proposer.line_size,
            start: usage.start,
            before: before.clone(),
            after: Vec::new(),
            start_after: None,
        },
        fix: None,
        declaration: None,
    };
    let Some((of, change)) = Struct::new(usage.layout, Some((&name, None))).zip(change) else { return Some(advice) };
    let mut planner = Planner { usage: &usage, of: &of, before: &before, proposer };
    let proposed = match change {
        Change::Order => planner.order(),
        Change::Split => planner.split(),
        Change::Align => planner.align(),
    };
    if let Some((Proposal { mut layouts, declaration }, sentences)) = proposed {
        for part in layouts.iter_mut().flat_map(|layout| &mut layout.parts) {
            part.heat = former(part, &before).and_then(|old| old.heat.clone());
        }
        let is_aligned = change == Change::Align || layouts[0].alignment > before.alignment;
        // A new order may come with an alignment of less than a cache line, which leaves several places to start.
        let is_partly_aligned =
            is_aligned && change != Change::Align && layouts[0].alignment < Some(advice.layout.line_size);
        advice.layout.start_after = planner.start_of(&layouts[0], is_aligned).filter(|_| !is_partly_aligned);
        advice.fix = Some(super::words::distinct(sentences.into_iter().flatten()).join(" "));
        (advice.layout.after, advice.declaration) = (layouts, declaration);
    }
    Some(advice)
}
