//! The findings of `mem` as alerts.

use super::{Access, Alert, Alerts, Checkout, Rule, Sight, Standing, declaration};
use crate::analysis::locality::gate::candidate;
use crate::render::c2c::findings::percentage;
use crate::render::mem::findings::{place, subject};
use crate::report::findings::{Gate, MINOR_PERCENT};
use crate::report::locality::{Finding, Gated, Pattern, Weight};

fn rule(pattern: Pattern) -> Rule {
    let (title, description, help) = match pattern {
        Pattern::ColdBytes => (
            "Cold bytes",
            "A loop uses only a few bytes of each element, so most of what the cache loads is wasted.",
            "Move the fields that the loop uses to an array of their own.",
        ),
        Pattern::ScatteredFields => (
            "Scattered fields",
            "The fields that a loop uses are spread over more cache lines than they need.",
            "Declare the fields that are used together side by side.",
        ),
        Pattern::Straddle => (
            "Straddled cache lines",
            "An element that would fit in one cache line lies across two.",
            "Align the array or the type to a cache line.",
        ),
        Pattern::Strided => (
            "Strided access",
            "The inner loop jumps over bytes that an outer loop comes back for later.",
            "Swap the loops, transpose the data, or work in tiles.",
        ),
        Pattern::PointerChase => (
            "Pointer chase",
            "Each address comes from the load before it, so the waits for memory cannot overlap.",
            "Keep the elements in an array, or allocate them in the order in which they are visited.",
        ),
        Pattern::RandomAccess => (
            "Random access",
            "Lookups land at random in more data than the cache holds.",
            "Prefetch or batch the lookups, or make the elements smaller.",
        ),
        Pattern::SetConflict => (
            "Set conflict",
            "The data would fit in the cache, but all of it competes for a few of the cache's sets.",
            "Lengthen each row by one cache line.",
        ),
        Pattern::Streaming => (
            "Streaming",
            "A loop uses every byte of more data than the cache holds, in order.",
            "No layout helps. Use less data, or make fewer passes over it.",
        ),
    };
    Rule { id: pattern.name(), title, description, help }
}

/// The report knows only the source line of the costliest access, so the loop's other fields are given no line.
fn accesses(finding: &Finding, checkout: &dyn Checkout) -> Vec<Access> {
    let function = || finding.function.clone().or_else(|| finding.code.clone());
    let costliest = finding.accesses.iter().rev().max_by_key(|access| access.samples);
    let kind = |writes| if writes { "write" } else { "read" };
    let data = costliest.and_then(|access| Some(access.field.clone()?.without_indices().to_string()));
    let first =
        Access::new(data, kind(costliest.is_some_and(|it| it.writes)), function(), finding.source_place(), checkout);
    let others = finding.fields.iter().filter(|field| Some(field.to_string()) != first.data).map(|field| {
        let mut own = finding
            .accesses
            .iter()
            .filter(|it| it.field.clone().map(|it| it.without_indices()).as_ref() == Some(field));
        Access::new(Some(field.to_string()), kind(own.any(|access| access.writes)), function(), None, checkout)
    });
    let others: Vec<Access> = others.collect();
    [first].into_iter().chain(others).collect()
}

fn alert(number: usize, finding: &Finding, weight: Weight, gate: Option<&Gate>, checkout: &dyn Checkout) -> Alert {
    let own = if finding.in_toolchain {
        Standing::Toolchain
    } else if !finding.pattern.is_fault() {
        Standing::Harmless
    } else if finding.percent < MINOR_PERCENT {
        Standing::Minor
    } else {
        Standing::Open
    };
    let whole = match weight {
        Weight::Time => "CPU time",
        Weight::Latency => "memory latency",
        Weight::Samples => "memory accesses",
    };
    // The other patterns are mended in the loop, so that is where their alerts go.
    let is_about_layout = matches!(finding.pattern, Pattern::ColdBytes | Pattern::ScatteredFields | Pattern::Straddle);
    let (declared, accesses) = (finding.declared.as_ref().filter(|_| is_about_layout), accesses(finding, checkout));
    let fix = finding.fix.as_ref().map(|fix| format!("Fix: {fix}"));
    Alert {
        number,
        rule: rule(finding.pattern),
        standing: Standing::of(number, gate, own),
        subject: subject(finding),
        size: format!("{} of the program's {whole}", percentage(finding.percent)),
        explanation: place(finding).into_iter().chain([finding.explanation.clone()]).chain(fix).collect(),
        identity: candidate(finding).identity(),
        program: finding.program.clone(),
        declarations: Vec::from_iter(declared.and_then(|declared| declaration(declared, &accesses, checkout))),
        accesses,
    }
}

pub fn alerts<'a>(Gated { report, gate }: Gated<'a>, checkout: &dyn Checkout) -> Alerts<'a> {
    let alert = |(number, finding)| alert(number, finding, report.weighted_by, gate, checkout);
    Alerts {
        command: "mem",
        rules: Pattern::ALL.map(rule).to_vec(),
        about_run: vec![crate::render::mem::opening(report)],
        measured: Vec::new(),
        sight: report.cannot_judge.clone().map_or(Sight::Whole, Sight::CannotJudge),
        all_clear: "No loop was found that would gain from another data layout or order of accesses.",
        gate,
        alerts: (1..).zip(&report.findings).map(alert).collect(),
        notes: &report.notes,
    }
}
