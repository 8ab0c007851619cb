//! Says what to change about each contended cache line, in words that can be followed literally.
//!
//! `trail` finds the types behind each access, `parting` works out what has to be separated, and `sections` groups a
//! struct's members by writer. The sentences are made here, with the phrases and declarations of the program's language
//! from `analysis::advice`.
//!
//! All findings are advised together, because one struct can have several contended lines, and the reader can paste only
//! one declaration of it.

mod parting;
mod sections;
mod trail;

use std::sync::Arc;

use self::parting::{Party, Remedy, UsedMember};
use self::trail::{Hop, own_struct};
use crate::analysis::advice::words::{distinct, joined, listed};
use crate::analysis::advice::{self, Aligns, Dialect, Plan, Proposer, Struct, Target, dialect, short_place};
use crate::analysis::contention::contended::Contended;
use crate::field_path::FieldPath;
use crate::program::{Location, Program, Symbolizer};
use crate::report::declaration::Declaration;
use crate::report::findings::{ByteGroup, Finding, Region, Verdict};
use crate::sorting::{OrderBy, SortedSet};
use crate::symbols::{Contents, Language, Layout, Place};

/// The most remedies that are given for one line.
const MAX_REMEDIES: usize = 3;

/// What is known of a finding before its advice is worded.
struct Case<'a> {
    finding: &'a Finding,
    line: &'a Contended,
    language: Option<Language>,
    parties: Vec<Party<'a>>,
    remedies: Vec<Remedy>,
}

/// Fills in the `fix` and the `declaration` of each finding that has no fix yet. `lines` has the contended line behind each.
/// The fix of a mixed line always ends by saying what a new layout cannot cure.
pub fn advise(findings: &mut [Finding], lines: &[Contended], symbolizer: &Symbolizer, line_size: u64) {
    let cases: Vec<Case> =
        findings.iter().zip(lines).map(|(finding, line)| Case::new(finding, line, line_size, symbolizer)).collect();
    let threads: SortedSet<u32> = lines.iter().flat_map(|line| &line.touches).map(|touch| touch.tid).collect();
    let mut sources = symbolizer.sources();
    let advice = |case: &Case| {
        let proposer =
            Proposer { line_size, sources: &mut sources, files: advice::source_files(symbolizer, case.code()) };
        let mut writer =
            Writer { case, all: &cases, dialect: dialect(case.language), proposer, declaration: None, line_size };
        let fix = match case.finding.verdict {
            Verdict::Unknown => None,
            Verdict::TrueSharing => Some(case.on_true_sharing(symbolizer)),
            Verdict::FalseSharing if case.is_sweep(threads.len()) => Some(writer.ranges()),
            Verdict::FalseSharing => Some(writer.separate(symbolizer)),
        };
        (fix, writer.declaration, case.finding.mixed.then(|| case.on_mixed_sharing()))
    };
    let all: Vec<_> = cases.iter().map(advice).collect();
    for (finding, (fix, declaration, on_mixed)) in findings.iter_mut().zip(all) {
        if finding.fix.is_none() {
            (finding.fix, finding.declaration) = (fix, declaration);
        }
        if let Some((fix, on_mixed)) = finding.fix.as_mut().zip(on_mixed) {
            *fix = format!("{fix} {on_mixed}");
        }
    }
}

/// The field as a sentence names it: `hits` for `counters.hits`, and `totals[i]` for `totals[3]`.
fn short_name(path: &FieldPath) -> String {
    let path = path.clone().without_indices();
    let within = path.within_root().filter(|name| !name.starts_with(['[', '+']));
    within.unwrap_or_else(|| path.to_string()).replacen("[]", "[i]", 1).replace("[]", "[j]")
}

impl<'a> Case<'a> {
    fn new(finding: &'a Finding, line: &'a Contended, line_size: u64, symbolizer: &Symbolizer) -> Self {
        let known = trail::objects_of(&line.touches, finding.region, line_size, symbolizer);
        let mut case =
            Self { finding, line, language: None, parties: parting::parties(finding, &known), remedies: Vec::new() };
        let own_code = || case.code().filter(|&code| !symbolizer.is_library_code(code));
        case.language = trail::language_of(&known)
            .or_else(|| own_code().chain(case.code()).find_map(|code| symbolizer.language(code).ok()))
            .or_else(|| symbolizer.variable(line.touches[0].data).ok()?.language);
        if finding.verdict == Verdict::FalseSharing {
            let can_align = dialect(case.language).syntax().is_some_and(|syntax| syntax.aligns() != Aligns::Nothing);
            case.remedies = parting::remedies(&case.parties, finding.region, can_align);
        }
        case
    }

    /// The instructions that touch the line, each followed by the calls that led to it.
    fn code(&self) -> impl Iterator<Item = Location> + use<'a> {
        self.line.touches.iter().flat_map(|touch| [touch.code()].into_iter().chain(touch.calls()))
    }

    /// Whether the threads sweep over an array. An array with a slot for each thread has fewer cache lines than there
    /// are threads.
    fn is_sweep(&self, threads: usize) -> bool {
        self.finding.interleaving.is_some() || self.finding.line_count > threads.max(1)
    }

    /// Whether a party updates a number from its own old value, as a count or a sum is updated.
    fn accumulates(&self, party: &Party<'_>, symbolizer: &Symbolizer) -> bool {
        let is_number = |layout: &Layout| {
            layout.contents == Contents::Scalar
                || layout.name.as_ref().is_some_and(|name| name.to_lowercase().contains("atomic"))
        };
        let here = || self.finding.accesses.iter().filter(|access| access.offset == party.access.offset);
        let also_reads = |ip: u64| {
            let touch = self.line.touches.iter().find(|touch| touch.ip == ip);
            touch.is_some_and(|touch| symbolizer.operand(touch.code()).is_ok_and(|operand| operand.reads))
        };
        party.trail.as_ref().and_then(|trail| trail.leaf.as_deref()).map_or(party.access.via.is_none(), is_number)
            && here().any(|access| access.writes)
            && here().any(|access| !access.writes || access.atomic || also_reads(access.ip))
    }

    fn names(&self, is_wanted: impl Fn(&Party<'_>) -> bool) -> Vec<String> {
        distinct(
            self.parties
                .iter()
                .filter(|party| is_wanted(party))
                .filter_map(|party| party.access.field.as_ref().map(short_name)),
        )
    }

    fn is_truly_shared(&self, party: &Party<'_>) -> bool {
        self.finding.groups.iter().any(|group| group.is_truly_shared && group.contains(party.access.offset))
    }

    fn on_true_sharing(&self, symbolizer: &Symbolizer) -> String {
        let mut text =
            "Padding does not help: the threads need the same bytes. Shard the data, so that each thread has its own \
             part, or touch it less often."
                .to_owned();
        let written = self.names(|party| !party.users.writers.is_empty());
        if let [name] = &written[..]
            && self.parties.iter().any(|party| parting::counter(party).is_none() && self.accumulates(party, symbolizer))
        {
            text += &format!(
                " If `{name}` is a count or a sum, each thread can add up its part in a local variable, and update `{name}` once."
            );
        }
        text
    }

    fn on_mixed_sharing(&self) -> String {
        let shared = self.names(|party| self.is_truly_shared(party));
        let shared = if shared.is_empty() { "some of the same bytes".to_owned() } else { listed(&shared) };
        format!(
            "This sharing is mixed: the threads also really share {shared}, so a new layout saves only a part of the \
             cost. To save the rest, shard that data or touch it less often."
        )
    }

    /// Data that only its own thread uses need not be in shared memory at all.
    fn on_local_variables(&self, symbolizer: &Symbolizer) -> Option<String> {
        let is_private = |party: &&Party| {
            parting::counter(party).is_none() && party.users.writers.len() == 1 && party.users.tids.len() == 1
        };
        let private = || self.parties.iter().filter(is_private);
        let is_container = |party: &&Party| {
            let name = party.trail.as_ref().and_then(|trail| trail.leaf.as_ref()?.name.as_deref());
            name.is_some_and(|name| {
                ["vector<", "basic_string<", "Vec<", "String"].iter().any(|start| name.starts_with(start))
            })
        };
        let sums: Vec<&Party> = private().filter(|party| self.accumulates(party, symbolizer)).collect();
        if sums.is_empty() {
            let text = "Or, if it is only scratch space, make it a local variable of each thread.";
            return private().any(|party| is_container(&party)).then(|| text.to_owned());
        }
        let names = distinct(sums.iter().filter_map(|party| party.access.field.as_ref().map(short_name)));
        let (subject, object) = match &names[..] {
            [] => ("each thread keeps a count or a sum here".to_owned(), "it"),
            [name] => (format!("`{name}` is a count or a sum"), "it"),
            _ => (format!("{} are counts or sums", listed(&names)), "each"),
        };
        Some(format!(
            "Or, if {subject} that no other thread reads until the work is done, add {object} up in a local variable \
             and store it once at the end."
        ))
    }
}

/// Words the fix of one falsely shared line.
struct Writer<'a> {
    case: &'a Case<'a>,
    all: &'a [Case<'a>],
    dialect: &'static dyn Dialect,
    proposer: Proposer<'a>,
    /// That of the first remedy which has one. The sentences of the others are complete without.
    declaration: Option<Declaration>,
    line_size: u64,
}

impl Writer<'_> {
    fn ranges(&self) -> String {
        let finding = self.case.finding;
        let array = self.case.remedies.iter().find_map(|remedy| match remedy {
            Remedy::Elements(array) => Some(&array.holder),
            _ => None,
        });
        let array = array.or(finding.symbol.as_ref()).map_or("the array".to_owned(), |name| format!("`{name}`"));
        let regrouped = self.case.remedies.iter().find_map(|remedy| match remedy {
            Remedy::Members { members, .. } => Some(sections::by_writer(members)),
            _ => None,
        });
        // If each member of the elements has one writer, the threads have divided the members and not the elements.
        if let Some(groups) =
            regrouped.filter(|groups| groups.iter().flatten().all(|member| member.users.writers.len() <= 1))
        {
            return format!(
                "split {array} into an array for each writer: one with {}.",
                described(&groups).join(", and one with ")
            );
        }
        let elements = finding
            .interleaving
            .and_then(|dealt| self.line_size.checked_div(dealt.element_size))
            .filter(|&count| count > 1);
        let length = elements.map_or(format!("{} bytes", self.line_size), |count| format!("{count} elements"));
        format!(
            "give each thread one contiguous range of {array}, instead of elements that alternate with another \
             thread's. With n elements and T threads, thread t takes the indices from n * t / T up to n * (t + 1) / \
             T. If the array starts on a cache line and each range is a multiple of {length} long, the threads share \
             no cache line at all."
        )
    }

    fn separate(&mut self, symbolizer: &Symbolizer) -> String {
        let case = self.case;
        let mut sentences = Vec::new();
        for remedy in case.remedies.iter().take(MAX_REMEDIES) {
            let (change, allocated) = self.remedy(remedy);
            sentences.push(if sentences.is_empty() { change } else { format!("Also {change}") });
            let allocation = self.dialect.allocation(case.finding.region, allocated.as_deref(), self.line_size);
            sentences.extend(allocation.filter(|sentence| !sentences.contains(sentence)));
        }
        sentences.extend(case.on_local_variables(symbolizer));
        sentences.join(" ")
    }

    fn how(&self, target: Target) -> String {
        self.dialect.how_to_separate(target, self.line_size)
    }

    /// Returns the sentence, and the type whose memory now has to be aligned, if it is allocated by itself.
    fn remedy(&mut self, remedy: &Remedy) -> (String, Option<String>) {
        let is_root = |hop: &Hop| {
            self.case.parties.iter().filter_map(|party| party.trail.as_ref()).any(|trail| trail.root == hop.holder)
        };
        match remedy {
            Remedy::Members { owner, members, is_isolated } => {
                let allocated = owner.layout.as_deref().filter(|_| is_root(owner)).and_then(advice::record_name);
                (self.regroup(owner, members, *is_isolated), allocated)
            }
            Remedy::Elements(array) => {
                let is_allocated = is_root(array);
                let (text, element) =
                    self.isolate(array.layout.as_ref(), Some(&array.holder), array.place.as_ref(), &array.holder);
                (text, element.filter(|_| is_allocated))
            }
            Remedy::Objects { name, layout } => {
                // The name may be that of a parameter, which says less about the objects than their type does.
                let type_name = layout.as_deref().and_then(advice::type_name);
                self.isolate(layout.as_ref(), None, None, type_name.as_ref().unwrap_or(name))
            }
            Remedy::Count { counter, value } => {
                let name = value
                    .as_deref()
                    .and_then(advice::record_name)
                    .map_or("value".to_owned(), |name| format!("`{name}`"));
                let how = self.how(if value.is_some() { Target::Struct } else { Target::Element });
                value.iter().for_each(|value| self.align(value, None));
                let text = format!(
                    "separate the reference count of the `{counter}` from the {name} that is stored right after it: \
                     start the {name} on a new cache line, {how}. Or copy the `{counter}` less often, and pass \
                     references instead."
                );
                (text, None)
            }
            Remedy::Variables(variables) => {
                let placed = |(name, place): &(String, Option<Place>)| match place {
                    Some(place) => format!("`{name}` ({})", short_place(place)),
                    None => format!("`{name}`"),
                };
                let names = joined(&variables.iter().map(placed).collect::<Vec<_>>());
                let share = if variables.len() == 1 { "of its own" } else { "each" };
                (format!("give {names} a cache line {share}, {}.", self.how(Target::Variable)), None)
            }
            Remedy::Unnamed => (self.unnamed(), None),
        }
    }

    fn keep(&mut self, declaration: Option<Declaration>) -> bool {
        let is_kept = self.declaration.is_none() && declaration.is_some();
        self.declaration = self.declaration.take().or(declaration);
        is_kept
    }

    fn regroup(&mut self, owner: &Hop, own: &[UsedMember], is_isolated: bool) -> String {
        let mut members = own.to_vec();
        for remedy in self.all.iter().flat_map(|case| &case.remedies) {
            if let Remedy::Members { owner: other, members: more, .. } = remedy
                && owner.layout.is_some()
                && parting::is_same_holder(owner, other)
            {
                parting::add_members(&mut members, more);
            }
        }
        let offset = |member: &UsedMember| Some(owner.layout.as_ref()?.record()?.members.get(member.index?)?.offset);
        members.order_by_key(|member| (offset(member), member.index));
        let groups = sections::by_writer(&members);
        let of =
            owner.layout.as_deref().and_then(|layout| Struct::new(layout, Some((&owner.holder, owner.place.as_ref()))));
        let planned = of.as_ref().and_then(|of| Some((of, sections::plan(of, &groups, is_isolated, self.line_size)?)));
        let declaration = planned.and_then(|(of, plan)| self.proposer.rearrange(of, &plan)?.declaration);
        let target = if self.keep(declaration) { Target::Section } else { Target::Member };
        let name = owner.layout.as_deref().and_then(advice::record_name).unwrap_or(owner.holder.clone());
        let firsts: Vec<&str> = groups.iter().skip(1).map(|group| &*group[0].name).collect();
        let starts = format!(
            "start a new cache line at {}{}, {}",
            if firsts.len() > 1 { "each of " } else { "" },
            listed(&firsts),
            self.how(target)
        );
        let apart = if is_isolated {
            format!(" Also keep each `{name}` apart from the next, {}.", self.how(Target::Struct))
        } else {
            String::new()
        };
        let apart = if target == Target::Section && self.case.language != Some(Language::Go) { "" } else { &apart };
        match &groups[..] {
            [first, second] if members.len() == 2 => {
                format!(
                    "give `{}` a cache line of its own, apart from `{}` in `{name}`, {}.{apart}",
                    second[0].name,
                    first[0].name,
                    self.how(target)
                )
            }
            _ if groups.len() == members.len() => {
                format!("give each thread's field of `{name}` a cache line of its own: {starts}.{apart}")
            }
            _ => format!(
                "group the fields of `{name}` by the thread that writes them: first {}. Declare each group's fields \
                 together, and {starts}.{apart}",
                described(&groups).join(", then ")
            ),
        }
    }

    fn align(&mut self, layout: &Layout, holder: Option<(&str, Option<&Place>)>) {
        let declaration = Struct::new(layout, holder)
            .and_then(|of| self.proposer.rearrange(&of, &Plan::isolating(&of, self.line_size)));
        self.keep(declaration.and_then(|proposal| proposal.declaration));
    }

    /// For the elements of `array`, or else for the objects that are called `name`.
    fn isolate(
        &mut self,
        layout: Option<&Arc<Layout>>,
        array: Option<&str>,
        place: Option<&Place>,
        name: &str,
    ) -> (String, Option<String>) {
        let each = array.map_or(format!("each thread's `{name}`"), |array| format!("each element of `{array}`"));
        if let Some(own) = layout.and_then(own_struct) {
            self.align(own, Some((name, place)));
            let type_name = advice::record_name(own);
            let each = match (&type_name, array) {
                (Some(own), Some(array)) => format!("each `{own}` in `{array}`"),
                (Some(own), None) => format!("each `{own}`"),
                (None, _) => each,
            };
            let mut text = format!("give {each} a cache line of its own, {}.", self.how(Target::Struct));
            if layout.and_then(|layout| layout.size).is_some_and(|size| size.is_multiple_of(self.line_size)) {
                text += " Its size is already a whole number of cache lines, but it starts in the middle of one.";
            }
            return (text, type_name);
        }
        let slot = layout.and_then(|element| self.proposer.slot_for(element, name));
        let slot_name = slot.as_ref().map(|slot| slot.type_name.clone());
        let text = match (slot_name.as_ref().filter(|_| self.keep(slot)), array) {
            (Some(slot), Some(array)) => {
                let array = array.rsplit("::").next().unwrap_or(array);
                format!(
                    "give {each} a cache line of its own: make `{slot}` its element type, and write `{array}[i].value` for `{array}[i]`."
                )
            }
            (Some(slot), None) => {
                format!(
                    "give {each} a cache line of its own: wherever several are stored side by side, make each the \
                     `value` of its own `{slot}`."
                )
            }
            (None, _) => return (format!("give {each} a cache line of its own, {}.", self.how(Target::Element)), None),
        };
        (text, slot_name)
    }

    /// Without names for the data, it is told by the code that uses it.
    fn unnamed(&self) -> String {
        let finding = self.case.finding;
        let within = finding
            .symbol
            .as_ref()
            .or(finding.type_name.as_ref())
            .map(|name| format!(" in `{name}`"))
            .unwrap_or_default();
        let user = |group: &ByteGroup| {
            let accesses = finding.accesses.iter().filter(|access| group.contains(access.offset));
            let busiest = accesses.max_by_key(|access| (access.writes, access.samples))?;
            let verb = if busiest.writes { "writes" } else { "reads" };
            let place = busiest.source.as_ref().map(|source| format!(" at {source}")).unwrap_or_default();
            Some(format!("what `{}` {verb}{place}", busiest.function.as_ref()?))
        };
        let users: Option<Vec<String>> = finding.groups.iter().map(user).collect();
        let target =
            if finding.region == Region::Global && within.is_empty() { Target::Variable } else { Target::Member };
        match users.map(|users| distinct(users.into_iter())).filter(|users| users.len() > 1) {
            Some(users) => format!("keep {}{within} on separate cache lines, {}.", joined(&users), self.how(target)),
            None => format!("give each thread's data{within} a cache line of its own, {}.", self.how(Target::Element)),
        }
    }
}

/// "`a` and `b`" for each group, with a remark on one that nobody writes.
fn described(groups: &[Vec<&UsedMember>]) -> Vec<String> {
    let describe = |group: &Vec<&UsedMember>| {
        let names: Vec<&str> = group.iter().map(|member| &*member.name).collect();
        let is_only_read = group.iter().all(|member| member.users.writers.is_empty());
        listed(&names) + if is_only_read { " (only read)" } else { "" }
    };
    groups.iter().map(describe).collect()
}
