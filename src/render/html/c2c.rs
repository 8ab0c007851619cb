//! The page of `c2c`.

use std::cmp::Reverse;
use std::io::{self, Write};

use maud::{Markup, html};

use super::cache_line::CacheLine;
use super::page::{Page, count, facts, name, prose, section, table};
use super::svg::bar;
use crate::render::c2c::cost;
use crate::render::c2c::findings::{
    ALL_TOO_SHORT, FILE_CHANGED, TRY_MEM, circumstances, has_fix, has_only_minor_lines, new_advice, parallel_share,
    percentage, programs, ranges, sampler_name, subject, unqualified,
};
use crate::render::c2c::line_map::AccessType;
use crate::render::c2c::line_map::span;
use crate::render::said::Said;
use crate::report::findings::{Finding, Findings, LineAccess, Verdict};
use crate::sorting::OrderBy;
use crate::symbols::source_text::{Excerpt, Sources};

const MAX_FINDINGS: usize = 50;
const MAX_ACCESSES: usize = 64;
/// A letter for each place in the source that is quoted for one line.
const LETTERS: [char; 6] = ['A', 'B', 'C', 'D', 'E', 'F'];
/// How many lines of source are quoted before and after the line itself.
const REACH: u32 = 2;

fn verdict(finding: &Finding) -> Markup {
    let words = cost::verdict(finding);
    let is = |verdict| finding.verdict == verdict && !finding.minor;
    html! { span.badge.bad[is(Verdict::FalseSharing)].good[is(Verdict::TrueSharing)] { (words[..1].to_uppercase()) (&words[1..]) } }
}

fn function(access: &LineAccess) -> String {
    access.function.clone().or(access.code.clone()).unwrap_or_else(|| format!("{:#x}", access.ip))
}

fn is_same_site(left: &LineAccess, right: &LineAccess) -> bool {
    match left.source_place() {
        Some(place) => right.source_place() == Some(place),
        None => right.source_place().is_none() && function(left) == function(right),
    }
}

/// Returns the busiest accesses, in the order of their bytes. An access is kept only if `is_new(earlier, access)` holds
/// for every one that has been kept so far.
fn busiest(finding: &Finding, most: usize, is_new: impl Fn(&LineAccess, &LineAccess) -> bool) -> Vec<&LineAccess> {
    let mut ranked: Vec<usize> = (0..finding.accesses.len()).collect();
    ranked.order_by_key(|&index| (finding.accesses[index].is_repeat, Reverse(finding.accesses[index].samples)));
    let mut kept: Vec<usize> = Vec::new();
    for index in ranked {
        if kept.len() < most && kept.iter().all(|&earlier| is_new(&finding.accesses[earlier], &finding.accesses[index]))
        {
            kept.push(index);
        }
    }
    kept.sort_unstable();
    kept.into_iter().map(|index| &finding.accesses[index]).collect()
}

fn quotation(excerpt: &Excerpt, line: u32) -> Markup {
    let blank = |text: &str| text.len() - text.trim_start_matches(' ').len();
    let texts = excerpt.lines.iter().map(|(_, text)| text).filter(|text| !text.is_empty());
    let indent = texts.map(|text| blank(text)).min().unwrap_or(0);
    html! {
        div.code {
            @for (number, text) in &excerpt.lines {
                div.hot[*number == line] { span { (number) } code { (name(text.get(indent..).unwrap_or_default())) } }
            }
        }
    }
}

fn site(letter: char, kind: AccessType, access: &LineAccess, sources: &mut Sources, said: &mut Said) -> Markup {
    html! {
        div.site {
            p {
                span class={ "letter " (kind.class()) } { (letter) }
                code { b { (name(&unqualified(&function(access)))) } }
                " " span.hint { (name(access.source.as_deref().unwrap_or("(source line unknown)"))) }
            }
            @match access.source_place().map(|(path, line)| (path, line, sources.around(path, line, REACH))) {
                Some((path, line, Ok(excerpt))) => {
                    (quotation(&excerpt, line))
                    @if excerpt.is_newer && said.once(path).is_some() { p.hint.bad { (FILE_CHANGED) } }
                }
                Some((path, _, Err(why))) => p.hint { "No source: " (name(&format!("{path} {why}"))) "." },
                None => {}
            }
        }
    }
}

fn accesses(finding: &Finding, letter: &dyn Fn(&LineAccess) -> Option<char>) -> Markup {
    let shown = busiest(finding, MAX_ACCESSES, |_, _| true);
    let head = html! {
        @for title in ["Bytes", "Field", "Access", "Threads", "Where"] { th.text { (title) } }
        th { "Samples" }
    };
    let rows = html! {
        @for access in &shown {
            tr {
                td.text { (access.offset) @if let Some(size @ 2..) = access.size { "-" (access.offset + size - 1) } }
                td.text.name { @if let Some(field) = &access.field { code { (name(&field.to_string())) } } }
                td.text { (AccessType::of(access).word()) }
                td.text.name { (ranges(&access.tids).replace(',', ", ")) }
                td.text.long {
                    @if let Some(letter) = letter(access) { b { (letter) } " " }
                    code { (name(&function(access))) }
                    @if let Some(source) = &access.source { " " (name(source)) }
                    @if let Some(via) = &access.via { span.hint { " via " (name(via)) } }
                }
                td { (count(access.samples)) }
            }
        }
    };
    html! {
        details {
            summary { "The accesses" }
            (table(head, rows))
            @if let rest @ 1.. = finding.accesses.len() - shown.len() {
                p.hint { "And " (rest) " more with fewer samples. " code { "--format json" } " has them all." }
            }
        }
    }
}

fn finding(report: &Findings, number: usize, sources: &mut Sources, said: &mut Said) -> Markup {
    let (finding, line_size) = (&report.lines[number - 1], report.line_size);
    let sites = busiest(finding, LETTERS.len(), |earlier, later| !is_same_site(earlier, later));
    let letter =
        |access: &LineAccess| sites.iter().position(|site| is_same_site(site, access)).map(|index| LETTERS[index]);
    let kind = |site: &LineAccess| {
        finding
            .accesses
            .iter()
            .filter(|access| is_same_site(site, access))
            .map(AccessType::of)
            .max()
            .unwrap_or(AccessType::Read)
    };
    let has_fix = has_fix(report, number);
    html! {
        section id={ "line" (number) } {
            p.verdict { b { (number) "." } " " (verdict(finding)) " " (cost::estimate(finding)) }
            h2 { (prose(&subject(finding))) }
            @if let Some(advice) = new_advice(report, number, said) {
                p.callout.bad[has_fix] { @if has_fix { b { "Fix: " } } (prose(&advice.text)) }
                @if let Some(declaration) = advice.declaration { (super::declaration::draw(declaration)) }
            }
            @if let Some(reason) = &finding.reason { p.callout { b { "Why: " } (prose(reason)) "." } }
            div.beside {
                div.line { (CacheLine::new(finding, span(finding, line_size), &letter).draw()) }
                div { @for (access, letter) in sites.iter().zip(LETTERS) { (site(letter, kind(access), access, sources, said)) } }
            }
            @for chain in &finding.callers {
                p { b { "Callers: " } @for (depth, call) in chain.iter().enumerate() { @if depth > 0 { " ← " } code { (name(call)) } } }
            }
            p.hint { (name(&circumstances(finding, said))) }
            (accesses(finding, &letter))
        }
    }
}

fn contents(shown: &[Finding], all: usize) -> Markup {
    let head = html! { th {} th.text { "Verdict" } th { "Estimated cost" } th.text { "Cache line" } };
    let rows = html! {
        @for (number, finding) in (1..).zip(shown) {
            tr {
                td { (number) } td.text { (verdict(finding)) }
                td { (percentage(finding.cost.percent)) (bar(finding.cost.percent / 100.0)) }
                td.text.long { a href={ "#line" (number) } { (prose(&subject(finding))) } }
            }
        }
    };
    html! {
        div.contents { (table(head, rows)) }
        @if all > shown.len() { p.hint { "And " (all - shown.len()) " smaller findings. " code { "--format json" } " has them all." } }
    }
}

fn headline(report: &Findings) -> Markup {
    let mut all = vec![
        ("Contended cache lines", count(report.lines.len() as u64)),
        ("Samples", count(report.samples)),
        ("Threads", count(report.threads as u64)),
    ];
    all.extend(report.transfers.map(|transfers| ("Loads from another core", count(transfers))));
    if let Some(coverage) = report.coverage {
        all.insert(2, ("With an address", count(coverage.with_address)));
        all.push(("In parallel", parallel_share(report.sampler, coverage.parallel_percent)));
    }
    all.push(("Sampled by", sampler_name(report.sampler).to_owned()));
    // If the run cannot be judged and nothing was found, "0 contended lines" would mislead, so it is left out.
    let is_unjudged = report.cannot_judge.is_some() || report.has_no_judged_program();
    facts(all.into_iter().skip(usize::from(report.lines.is_empty() && is_unjudged)))
}

pub fn write(out: &mut dyn Write, report: &Findings, sources: &mut Sources, command: &str) -> io::Result<()> {
    let shown = &report.lines[..report.lines.len().min(MAX_FINDINGS)];
    let mut said = Said::default();
    let body = html! {
        (headline(report))
        @match (&report.cannot_judge, shown.is_empty()) {
            (Some(why), true) => p.callout { b { "This run cannot be judged. " } (prose(why)) },
            (Some(why), false) => p.callout { b { "The findings may be incomplete, because a part of this run cannot \
                 be judged. " } (prose(why)) },
            (None, true) if report.has_no_judged_program() => p.callout { b { (ALL_TOO_SHORT) } },
            (None, true) => p.callout.good { b { "No contended cache line was found." } " " (prose(TRY_MEM)) },
            (None, false) if has_only_minor_lines(report) => p.callout.good { "Every finding is minor. " (prose(TRY_MEM)) },
            (None, false) => {}
        }
        @if let Some(list) = programs(report) { p.hint { (list) } }
        @if let Some(gate) = &report.gate { (super::gate::callout(gate)) }
        (super::sharing_cost::draw(report))
        @if shown.len() > 1 { (section("Worst first", contents(shown, report.lines.len()))) }
        @for number in 1..=shown.len() { (finding(report, number, sources, &mut said)) }
    };
    let fallback = report.fallback.as_ref().map(|why| format!("Sampled by {}: {why}.", sampler_name(report.sampler)));
    let notes: Vec<String> = fallback.into_iter().chain(report.notes.iter().cloned()).collect();
    Page { title: "Contended cache lines", command, notes: &notes }.write(out, body)
}
