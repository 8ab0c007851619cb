//! The contended lines of `c2c` as alerts.

use std::cmp::Reverse;

use super::{Access, Alert, Alerts, Checkout, Place, Rule, Sight, Standing, declaration};
use crate::analysis::contention::gate::candidate;
use crate::render::c2c::cost;
use crate::render::c2c::findings::{
    ALL_TOO_SHORT, advice, opening, percentage, programs, region_in_words, unqualified,
};
use crate::render::c2c::sharing_cost;
use crate::report::findings::{Finding, Findings, Gate, LineAccess, Verdict};
use crate::report::first_few;
use crate::sorting::{OrderBy, SortedMap, SortedSet};

const MOST_FIELDS: usize = 6;

fn rule(verdict: Verdict) -> Rule {
    let (title, description, help) = match verdict {
        Verdict::FalseSharing => (
            "False sharing",
            "Threads use different bytes of one cache line, and one of them writes, so the line moves between cores.",
            "Give the data of each thread a cache line of its own, by aligning or reordering the fields.",
        ),
        Verdict::TrueSharing => (
            "True sharing",
            "Threads contend for the same bytes, so their cache line moves between cores.",
            "Padding does not help. Give each thread its own copy of the data, or touch the data less often.",
        ),
        Verdict::Unknown => (
            "Unexplained sharing",
            "A cache line moves between cores, but the samples do not show whether the threads use the same bytes.",
            "Record for longer, and keep the program's binary in place, so that the size of each access is known.",
        ),
    };
    Rule { id: verdict.name(), title, description, help }
}

/// One for each field, kind of access and line of source, whatever the element and the thread.
fn accesses(finding: &Finding, checkout: &dyn Checkout) -> Vec<Access> {
    let mut costliest: Vec<&LineAccess> = finding.accesses.iter().collect();
    costliest.order_by_key(|access| (!access.writes, Reverse(access.samples)));
    let mut seen = SortedSet::new();
    let access = |access: &LineAccess| {
        let data = access.field.clone().map(|path| path.without_indices().to_string());
        let kind = if access.atomic {
            "atomic"
        } else if access.writes {
            "write"
        } else {
            "read"
        };
        let function = access.function.clone().or_else(|| access.code.clone());
        let is_new = seen.insert((data.clone(), kind, function.clone(), access.source.clone()));
        is_new.then(|| Access::new(data, kind, function, access.source_place(), checkout))
    };
    costliest.into_iter().filter_map(access).collect()
}

/// Written fields come first, and of those the one that is declared last. That one was most likely added last, and it is
/// the one to move. Unlike the busiest field, it is also the same in every run.
fn declarations(finding: &Finding, accesses: &[Access], checkout: &dyn Checkout) -> Vec<Place> {
    let mut fields = SortedMap::new();
    for access in &finding.accesses {
        let Some(declared) = &access.declared else { continue };
        let (is_written, is_sampled) = fields.entry(declared).or_insert((false, false));
        *is_written |= access.writes;
        *is_sampled |= access.samples > 0;
    }
    let found =
        fields.into_iter().filter_map(|(declared, rank)| Some((rank, declaration(declared, accesses, checkout)?)));
    let mut found: Vec<((bool, bool), Place)> = found.collect();
    found.order_by_key(|(rank, place)| Reverse((*rank, place.line)));
    found.into_iter().map(|(_, place)| place).collect()
}

fn what_happens(accesses: &[Access]) -> Option<String> {
    let fields =
        SortedSet::from_iter(accesses.iter().filter_map(|access| Some(format!("`{}`", access.data.as_ref()?))));
    (!fields.is_empty())
        .then(|| format!("On this cache line, threads use {}.", first_few(&Vec::from_iter(fields), MOST_FIELDS)))
}

fn alert(number: usize, finding: &Finding, gate: Option<&Gate>, checkout: &dyn Checkout) -> Alert {
    let own = match finding {
        Finding { in_toolchain: true, .. } => Standing::Toolchain,
        Finding { minor: true, .. } => Standing::Minor,
        _ => Standing::Open,
    };
    let region = region_in_words(finding);
    let name = finding.symbol.as_ref().or(finding.type_name.as_ref());
    let whole = cost::whole(finding.cost.basis);
    let accesses = accesses(finding, checkout);
    Alert {
        number,
        rule: rule(finding.verdict),
        standing: Standing::of(number, gate, own),
        subject: name.map_or_else(|| format!("the {region}"), |name| format!("`{}` ({region})", unqualified(name))),
        size: format!("up to {} of its {whole} (estimate)", percentage(finding.cost.percent)),
        explanation: what_happens(&accesses)
            .into_iter()
            .chain(advice(finding, !finding.minor || gate.is_some_and(|gate| gate.failed.contains(&number))))
            .collect(),
        identity: candidate(finding).identity(),
        program: finding.program.clone(),
        declarations: declarations(finding, &accesses, checkout),
        accesses,
    }
}

pub fn alerts<'a>(report: &'a Findings, checkout: &dyn Checkout) -> Alerts<'a> {
    let sight = match &report.cannot_judge {
        Some(why) => Sight::CannotJudge(why.clone()),
        None if report.has_no_judged_program() && report.lines.is_empty() => Sight::Doubtful(ALL_TOO_SHORT.to_owned()),
        None => match report.measured.as_ref().filter(|cost| cost.unexplained) {
            Some(cost) => Sight::Doubtful(format!("{} The findings do not explain it.", sharing_cost::headline(cost))),
            None => Sight::Whole,
        },
    };
    let gate = report.gate.as_ref();
    Alerts {
        command: "c2c",
        rules: Verdict::ALL.map(rule).to_vec(),
        about_run: [opening(report)].into_iter().chain(programs(report)).collect(),
        measured: sharing_cost::sentences(report),
        sight,
        all_clear: "No contended cache line was found.",
        gate,
        alerts: (1..).zip(&report.lines).map(|(number, finding)| alert(number, finding, gate, checkout)).collect(),
        notes: &report.notes,
    }
}
