//! Compares the contended lines of two recordings of samples.
//!
//! Addresses change with every build and run, so findings are matched by name. Each gets an [`Identity`], and two are
//! compared by the most exact kind of name that both have: fields, then the variable, then functions, and offsets as a
//! last resort. Findings that match, directly or through others, form one group. A group is then new, gone or still
//! there, and `growth` decides whether one that is still there has got worse.

use std::cmp::Reverse;

use super::growth::{Growth, Size, growth};
use super::machines::Hardware;
use super::patterns::{Loops, compare_patterns};
use super::recordings::merged_notes;
use crate::analysis::gate::GateRequest;
use crate::field_path::{FieldPath, Step};
use crate::perfdata::features;
use crate::recording::Recording;
use crate::report::compare::{
    ChangeLists, Changes, Comparison, FindingChange, FindingChanges, FindingGate, FindingSummary, Side,
};
use crate::report::findings::{Finding, Findings, GateOutcome, LineAccess, Verdict};
use crate::sorting::{OrderBy, SortedMap, SortedSet};

const MAX_SITES: usize = 6;
/// An access with less than one in this many of its line's samples comes and goes from run to run.
const LEAST_SHARE: u64 = 20;

/// A recording of samples, read to its end.
pub struct Sampled {
    name: String,
    hardware: Hardware,
    findings: Findings,
    loops: Loops,
}

impl Sampled {
    /// Findings in compilers and build tools are left out, as `c2c`'s own gate leaves them out.
    pub fn new(name: String, recording: &Recording, mut findings: Findings, loops: Loops) -> Self {
        let left_out = findings.lines.extract_if(.., |line| line.in_toolchain).count();
        if left_out > 0 {
            let note = format!("Findings in the toolchain are left out: {left_out}. To compare them, use --comm.");
            findings.notes.push(note);
        }
        let (model, setting) = (recording.features.string(features::CPU_NAME), &recording.setting);
        let hardware = Hardware::new(model, setting.cpu.as_ref().map(ToString::to_string), &setting.topology);
        Self { name, hardware, findings, loops }
    }
}

/// The accesses that make a finding, busiest first. The busiest of all is always among them.
fn parties(finding: &Finding) -> Vec<&LineAccess> {
    let busiest = finding.accesses.iter().map(|access| access.samples).max().unwrap_or(0);
    let is_party = |access: &&LineAccess| access.samples * LEAST_SHARE >= finding.samples.min(busiest * LEAST_SHARE);
    let mut parties: Vec<_> = finding.accesses.iter().filter(is_party).collect();
    parties.order_by_key(|access| Reverse(access.samples));
    parties
}

/// The field without the parts that move from run to run: indices, and the offset into a symbol that has no type.
fn stable_field(access: &LineAccess) -> Option<FieldPath> {
    Some(access.field.clone()?.without_indices().without_offset())
}

/// The path from its last member on, or all of it if it has no member.
fn last_member(path: &FieldPath) -> (Option<&str>, &[Step]) {
    match path.steps().iter().rposition(|step| matches!(step, Step::Member(_))) {
        Some(position) => (None, &path.steps()[position..]),
        None => (Some(&path.name), path.steps()),
    }
}

/// Removes the program's crate from the start of a Rust symbol, because two builds often have different names.
pub(super) fn without_crate<'a>(name: &'a str, programs: &SortedSet<String>) -> &'a str {
    name.split_once("::").filter(|(first, _)| programs.contains(*first)).map_or(name, |(_, rest)| rest)
}

/// What stays the same about a finding from one build to the next.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    /// `None` for an unknown verdict, which may be either.
    is_false_sharing: Option<bool>,
    region: u8,
    symbol: Option<String>,
    fields: SortedSet<FieldPath>,
    functions: SortedSet<String>,
    /// The last resort: the offsets of its instructions in their file, or else of its bytes in the line.
    offsets: SortedSet<String>,
}

impl Identity {
    /// `programs` are those of both recordings, since either may be a renamed copy.
    fn of(finding: &Finding, programs: &SortedSet<String>) -> Self {
        let local = |name: &str| without_crate(name, programs).to_owned();
        let local_field = |mut path: FieldPath| {
            path.name = local(&path.name);
            path
        };
        let offset = |access: &&LineAccess| match access.code.as_ref().and_then(|code| code.rsplit_once('+')) {
            Some((_, offset)) => offset.to_owned(),
            None => access.offset.to_string(),
        };
        let parties = parties(finding);
        Self {
            is_false_sharing: (finding.verdict != Verdict::Unknown).then_some(finding.verdict == Verdict::FalseSharing),
            region: finding.region as u8,
            symbol: finding.symbol.as_deref().map(local),
            fields: parties.iter().filter_map(|access| stable_field(access)).map(local_field).collect(),
            functions: parties.iter().filter_map(|access| access.function.as_deref().map(local)).collect(),
            offsets: parties.iter().map(offset).collect(),
        }
    }

    fn is_nameless(&self) -> bool {
        self.fields.is_empty() && self.symbol.is_none() && self.functions.is_empty()
    }

    /// Whether two findings are the same, judged by the most exact kind of name that both have.
    fn matches(&self, other: &Self) -> bool {
        // The same field can have another root in each recording, so paths are compared as they are printed.
        let holds = |outer: &FieldPath, inner: &FieldPath| {
            let outer = outer.to_string();
            inner.enclosing().any(|path| path.to_string() == outer)
        };
        let overlaps = |own: &FieldPath| other.fields.iter().any(|field| holds(own, field) || holds(field, own));
        let shares_member = |own: &FieldPath| other.fields.iter().any(|field| last_member(own) == last_member(field));
        let shares_function = || self.region == other.region && !self.functions.is_disjoint(&other.functions);
        match (&self.symbol, &other.symbol) {
            _ if self.is_false_sharing.zip(other.is_false_sharing).is_some_and(|(own, other)| own != other) => false,
            // Outside a static variable, a field may be named from its own struct or from an outer one, depending on
            // which instructions were sampled. So the same member in the same function is enough.
            (None, None) if self.fields.iter().any(shares_member) && shares_function() => true,
            _ if !self.fields.is_empty() && !other.fields.is_empty() => self.fields.iter().any(overlaps),
            (Some(own), Some(other)) => own == other,
            _ if !self.functions.is_empty() && !other.functions.is_empty() => shares_function(),
            _ => self.region == other.region && !self.offsets.is_disjoint(&other.offsets),
        }
    }
}

/// The lines of each side that belong together.
type Group<'a> = [Vec<&'a Finding>; 2];

/// Groups the findings. Those with the same identity start in one group, and a match between the sides merges two
/// groups.
fn groups(sides: [&[Finding]; 2]) -> Vec<Group<'_>> {
    let mut alike = SortedMap::<Identity, Group>::new();
    let programs =
        sides.into_iter().flatten().filter_map(|line| Some(line.program.as_ref()?.replace('-', "_"))).collect();
    for (side, findings) in sides.into_iter().enumerate() {
        findings
            .iter()
            .for_each(|finding| alike.entry(Identity::of(finding, &programs)).or_default()[side].push(finding));
    }
    let alike: Vec<(Identity, Group)> = alike.into_iter().collect();
    let on_side = |side: usize| alike.iter().enumerate().filter(move |(_, (_, group))| !group[side].is_empty());
    let mut labels: Vec<usize> = (0..alike.len()).collect();
    for (old, (before, _)) in on_side(0) {
        for (new, (after, _)) in on_side(1) {
            let (kept, replaced) = (labels[old], labels[new]);
            if kept != replaced && before.matches(after) {
                labels.iter_mut().filter(|label| **label == replaced).for_each(|label| *label = kept);
            }
        }
    }
    let mut groups = SortedMap::<usize, Group>::new();
    for (label, (_, lines)) in labels.into_iter().zip(&alike) {
        groups.entry(label).or_default().iter_mut().zip(lines).for_each(|(joined, lines)| joined.extend(lines));
    }
    groups.into_values().collect()
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = SortedSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

/// A sort key that puts the worst line first.
fn rank(line: &Finding) -> (bool, Reverse<u64>) {
    (line.verdict == Verdict::Unknown, Reverse(line.samples))
}

fn summary(mut lines: Vec<&Finding>) -> Option<FindingSummary> {
    lines.order_by_key(|line| rank(line));
    let (worst, parties) = (*lines.first()?, lines.iter().flat_map(|line| parties(line)).collect::<Vec<_>>());
    let site = |access: &&LineAccess| {
        let code = access.function.as_ref().or(access.code.as_ref())?;
        Some(access.source.as_ref().map_or_else(|| code.clone(), |source| format!("{code} ({source})")))
    };
    let busiest_function = || parties.iter().find_map(|access| access.function.clone());
    Some(FindingSummary {
        verdict: worst.verdict,
        name: worst.symbol.clone().or(worst.type_name.clone()).or_else(busiest_function),
        region: worst.region,
        fields: SortedSet::from_iter(parties.iter().filter_map(|access| Some(stable_field(access)?.to_string())))
            .into_iter()
            .collect(),
        sites: distinct(parties.iter().filter_map(site)).into_iter().take(MAX_SITES).collect(),
        line_count: lines.iter().map(|line| line.line_count).sum(),
        samples: lines.iter().map(|line| line.samples).sum(),
        // A percentage is of one program's samples, so only those of the worst line's program are added up.
        percent: lines.iter().filter(|line| line.pids == worst.pids).map(|line| line.percent).sum(),
        fix: worst.fix.clone(),
    })
}

/// `lines` are those of one group in `findings`, and `summary` sums them up.
fn size(summary: &FindingSummary, lines: &[&Finding], findings: &Findings) -> Size {
    let pids = lines.iter().min_by_key(|line| rank(line)).map(|worst| &worst.pids);
    let of_program: f64 = findings.lines.iter().filter(|line| Some(&line.pids) == pids).map(|line| line.percent).sum();
    Size { samples: summary.samples, percent: summary.percent, others_percent: of_program - summary.percent }
}

/// `growths` has an entry for each finding that is still there.
fn gate(
    request: &GateRequest,
    new: &[FindingChange],
    growths: &[Growth],
    [before, after]: [&Findings; 2],
) -> FindingGate {
    let named = (1..).zip(new.iter().filter_map(FindingChange::latest));
    let named = named.filter(|(_, summary)| request.rules.contains(&summary.verdict.name()));
    let (failed, minor): (Vec<_>, Vec<_>) = named.partition(|(_, summary)| summary.percent >= request.least_percent);
    let [failed, minor] = [failed, minor].map(|found| found.into_iter().map(|(number, _)| number).collect::<Vec<_>>());
    let [grown, unclear] = [Growth::Significant, Growth::Unclear].map(|wanted| {
        (1..).zip(growths).filter(|(_, growth)| **growth == wanted).map(|(number, _)| number).collect::<Vec<_>>()
    });
    let outcome = match failed.is_empty() && grown.is_empty() {
        false if before.why_absence_is_no_proof().is_none() => GateOutcome::Failed,
        true if after.why_absence_is_no_proof().is_none() && unclear.is_empty() => GateOutcome::Passed,
        _ => GateOutcome::CannotJudge,
    };
    FindingGate { outcome, threshold: request.least_percent, failed, minor, grown, unclear }
}

pub fn compare_findings([before, after]: &[Sampled; 2], request: Option<&GateRequest>) -> Comparison {
    let (old, new) = (&before.findings, &after.findings);
    let change = |group: Group| {
        let [before, after] = group.clone().map(summary);
        let growth = match (&before, &after, request) {
            (Some(before), Some(after), Some(request)) if request.rules.contains(&after.verdict.name()) => {
                growth(size(before, &group[0], old), size(after, &group[1], new), request.least_percent)
            }
            _ => Growth::None,
        };
        (FindingChange { before, after }, growth)
    };
    let mut all: Vec<_> = groups([&old.lines, &new.lines]).into_iter().map(change).collect();
    all.order_by_key(|(change, _)| Reverse(change.latest().map(|summary| summary.samples)));
    let appeared = all.extract_if(.., |(change, _)| change.before.is_none()).map(|(change, _)| change).collect();
    let gone = all.extract_if(.., |(change, _)| change.after.is_none()).map(|(change, _)| change).collect();
    let (still_there, growths): (_, Vec<Growth>) = all.into_iter().unzip();
    let lines = ChangeLists { new: appeared, gone, still_there };
    let gate = request.map(|request| gate(request, &lines.new, &growths, [old, new]));
    let changes = FindingChanges { lines, gate, mem: compare_patterns(&before.loops, &after.loops) };

    let mut warnings = Vec::from_iter(before.hardware.warning(&after.hardware));
    if old.sampler != new.sampler {
        let (old, new) = (old.sampler.name(), new.sampler.name());
        warnings.push(format!(
            "The recordings were made with different samplers ({old} and {new}), which see different things."
        ));
    }
    for (side, doubt) in [(before, "new may have been there before"), (after, "gone may still be there")] {
        let warning = |why| format!("{} cannot be judged, so a finding that seems {doubt}. {why}", side.name);
        warnings.extend(side.findings.why_absence_is_no_proof().map(warning));
    }
    let ChangeLists { new: new_loops, gone: gone_loops, .. } = &changes.mem.lists;
    for (side, list, doubt) in
        [(before, new_loops, "new may have been there before"), (after, gone_loops, "gone may still be there")]
    {
        let warning = |why| format!("The loops of {} cannot be judged, so one that seems {doubt}. {why}", side.name);
        warnings.extend(side.loops.cannot_judge.as_ref().filter(|_| !list.is_empty()).map(warning));
    }
    if old.lines.iter().chain(&new.lines).any(|line| Identity::of(line, &SortedSet::new()).is_nameless()) {
        warnings.push(
            "Some findings have no name, so they are matched by code offsets. If the code moved, the same \
             finding can appear as both gone and new."
                .into(),
        );
    }
    let side = |side: &Sampled| Side {
        name: side.name.clone(),
        machine: side.hardware.description(),
        samples: Some(side.findings.samples),
        ..Side::default()
    };
    let notes = merged_notes([(&before.name, &old.notes), (&after.name, &new.notes)]);
    Comparison {
        before: side(before),
        after: side(after),
        changes: Changes::Findings(Box::new(changes)),
        per_cache: None,
        warnings,
        notes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::findings::Region;

    /// Each list is split at spaces.
    fn identity(region: Region, symbol: Option<&str>, fields: &str, functions: &str) -> Identity {
        let fields = fields.split_whitespace().map(FieldPath::parse).collect();
        let functions = functions.split_whitespace().map(str::to_owned).collect();
        let (symbol, offsets) = (symbol.map(str::to_owned), ["0x1200".to_owned()].into());
        Identity { is_false_sharing: Some(true), region: region as u8, symbol, fields, functions, offsets }
    }

    #[test]
    fn the_most_exact_name_that_both_have_decides() {
        let global = |symbol, fields| identity(Region::Global, Some(symbol), fields, "work");
        let heap = |fields, functions| identity(Region::Heap, None, fields, functions);
        let cases = [
            (global("s", "s.a s.b"), global("s", "s.b s.c"), true),
            (global("s", "s.a s.b"), global("s", "s.c s.d"), false),
            (global("s", "s.a s.b"), global("s", "s"), true),
            (global("s", "s"), global("stats", "stats"), false),
            (global("s", "s.a"), global("t", "t.a"), false),
            (global("s", "s.a"), heap("", "work"), false),
            (heap("Stats.hits", "work"), heap("Server.stats[].hits", "work"), true),
            (heap("Stats.hits", "work"), heap("Cache.hits", "evict"), false),
            (heap("Stats.hits", "work"), heap("", "work"), true),
            (heap("", "work"), heap("", "evict"), false),
            (heap("", "work"), heap("", ""), true),
        ];
        for (one, other, expected) in cases {
            assert_eq!([one.matches(&other), other.matches(&one)], [expected; 2], "{one:?} and {other:?}");
        }
    }
}
