//! The page of `mem`.

mod address_plot;
mod findings;
mod struct_map;

use std::io::{self, Write};

use maud::{Markup, html};

use super::latency;
use super::page::{Page, count, facts, missing, name, section, table};
use super::scale::{HEAT, key};
use super::svg::{bar, stretch, tooltip};
use crate::render::mem::findings::summary;
use crate::render::text::percent;
use crate::report::locality::Gated;
use crate::report::mem::{Accesses, Latency, Level, Overview, Ranking, Usage};
use crate::sorting::SortedSet;

const UNTIMED: &str = "The sampler timed none of these.";

fn cells<const N: usize>(latency: Option<&Latency>, figures: impl Fn(&Latency) -> [String; N]) -> Markup {
    html! {
        @match latency {
            Some(latency) => { @for figure in figures(latency) { td { (figure) } } }
            None => { @for _ in 0..N { td { (missing(UNTIMED)) } } }
        }
    }
}

fn levels(accesses: &Accesses) -> Markup {
    let is_timed = accesses.latency.is_some();
    let row = |level: &str, samples: u64, share: f64, latency: Option<&Latency>| {
        let figures = |it: &Latency| {
            [
                percent(it.share),
                count(it.mean.round() as u64),
                count(it.p50),
                count(it.p90),
                count(it.p99),
                count(it.max),
            ]
        };
        html! {
            tr {
                th.text { (level) } td { (count(samples)) } td { (percent(share)) (bar(share)) }
                @if is_timed { (cells(latency, figures)) }
            }
        }
    };
    let head = html! {
        th.text { "Level" } th { "Samples" } th { "Share" }
        @if is_timed { @for title in ["Share of waiting", "Mean cycles", "p50", "p90", "p99", "Max"] { th { (title) } } }
    };
    let rows = html! {
        @for level in &accesses.levels { (row(level.level, level.samples, level.share, level.latency.as_ref())) }
        @if accesses.levels.len() > 1 { (row("all", accesses.samples, 1.0, accesses.latency.as_ref())) }
    };
    html! {
        (table(head, rows))
        @if accesses.levels.iter().any(|level| level.latency.is_none()) {
            p.hint { @if is_timed { "n/a: the sampler timed none of these." } @else { "The sampler gave no latencies for these." } }
        }
    }
}

/// Returns the colour class and the name of a level's family. The further away the data, the hotter the colour.
fn family(level: &Level) -> (&'static str, &'static str) {
    const FAMILIES: [(&str, &[&str]); 7] = [
        ("L1", &["L0", "L1"]),
        ("L2", &["L2"]),
        ("L3 or L4", &["L3", "L4"]),
        ("other core", &["other core"]),
        ("local RAM", &["local RAM"]),
        ("remote cache", &["remote cache"]),
        ("remote RAM", &["remote RAM"]),
    ];
    let has = |(_, (_, starts)): &(&&str, (&str, &[&str]))| starts.iter().any(|start| level.level.starts_with(start));
    HEAT[1..].iter().zip(FAMILIES).find(has).map_or(("other", "elsewhere"), |(class, (name, _))| (class, name))
}

struct Rankings<'a>(&'a Overview);

impl Rankings<'_> {
    /// Returns a level's share of all load latency or, if nothing was timed, of all loads.
    fn weight(&self, level: &Level) -> f64 {
        match self.0.ranked_by {
            Ranking::LoadLatency => level.latency.as_ref().map_or(0.0, |latency| latency.share),
            Ranking::Samples => level.share,
        }
    }

    /// Draws a bar that is divided by level. A total weight of `longest` fills its whole length.
    fn stack(&self, usage: &Usage, longest: f64) -> Markup {
        let parts = usage.levels.iter().filter(|level| self.weight(level) > 0.0).scan(0.0, |start, level| {
            let share = self.weight(level) / longest;
            Some((level, std::mem::replace(start, *start + share), share))
        });
        html! {
            svg.stack role="img" aria-label="Its loads by level" {
                @for (level, start, share) in parts {
                    rect class=(family(level).0) x=(stretch(start)) width=(stretch(share)) height="100%" {
                        (tooltip(&format!("{}: {}", level.level, percent(self.weight(level)))))
                    }
                }
            }
        }
    }

    /// Each of `listed` is a name, where it is, and its accesses.
    fn draw(&self, title: &str, noun: &str, listed: &[(&str, String, &Usage)], all: usize) -> Markup {
        let by_latency = self.0.ranked_by == Ranking::LoadLatency;
        let whole = |usage: &Usage| usage.levels.iter().map(|level| self.weight(level)).sum::<f64>();
        let longest = listed.iter().map(|(.., usage)| whole(usage)).fold(0.0, f64::max);
        let has_others = listed.iter().any(|(.., usage)| usage.others > 0);
        let head = html! {
            th.text { (noun) }
            th { @if by_latency { "Share of waiting" } @else { "Share of samples" } }
            th.text { "Loads by level" } th.text { "Mostly from" } th { "Loads" } th { "Stores" }
            @if has_others { th { "Others" } }
            @if by_latency { th { "p50" } th { "p90" } th { "p99" } }
        };
        let rows = html! {
            @for (own, place, usage) in listed {
                tr {
                    th.text.long { code { (name(own)) } " " span.hint { (name(place)) } }
                    @if by_latency { (cells(usage.latency.as_ref(), |it| [percent(it.share)])) } @else { td { (percent(usage.share)) } }
                    td { (self.stack(usage, longest)) }
                    td.text { (usage.main_level.unwrap_or_default()) }
                    td { (count(usage.loads)) } td { (count(usage.stores)) }
                    @if has_others { td { (count(usage.others)) } }
                    @if by_latency { (cells(usage.latency.as_ref(), |it| [it.p50, it.p90, it.p99].map(count))) }
                }
            }
        };
        let families: SortedSet<_> = self.0.loads.levels.iter().map(family).collect();
        let body = html! {
            div.legend { @for (class, family) in families { (key(class, family)) } }
            (table(head, rows))
            @if by_latency && listed.iter().any(|(.., usage)| usage.latency.is_none()) { p.hint { "n/a: it has no timed load." } }
            @if listed.len() < all { p.hint { "The first " (listed.len()) " of " (count(all as u64)) ". " code { "-v" } " lists all." } }
        };
        let basis = if by_latency { "load latency" } else { "samples" };
        html! { @if !listed.is_empty() { (section(&format!("{title}, by {basis}"), body)) } }
    }
}

/// What hardware measured, with the findings under its headline.
fn measured(report: &Overview, findings: Markup) -> Markup {
    let mut headline =
        vec![("Sampled loads", count(report.loads.samples)), ("Sampled stores", count(report.stores.samples))];
    headline.extend((report.other_operations > 0).then(|| ("Other samples", count(report.other_operations))));
    if let Some(latency) = &report.loads.latency {
        headline.extend(
            [("Median load", latency.p50), ("p99 load", latency.p99)]
                .map(|(label, cycles)| (label, count(cycles) + " cycles")),
        );
    }
    headline.extend((report.sampler != "other").then(|| ("Sampled by", report.sampler.to_uppercase())));
    let functions = report.functions.iter().map(|own| {
        let place = own.source.clone().or(own.binary.clone()).unwrap_or_default();
        (own.function.as_deref().unwrap_or("unnamed code"), place, &own.usage)
    });
    let objects = report.objects.iter().map(|own| {
        let region = own.name.as_ref().map(|_| own.region.to_owned());
        let place: Vec<String> = region.into_iter().chain(own.file.as_ref().map(|file| format!("in {file}"))).collect();
        (own.name.as_deref().unwrap_or(own.region), place.join(" "), &own.usage)
    });
    let loads = html! {
        (latency::draw(&report.loads.levels))
        @if let Some(cycles) = report.least_latency { p.hint { "Loads quicker than " (cycles) " cycles were not sampled." } }
        details { summary { "The figures" } (levels(&report.loads)) }
    };
    html! {
        (facts(headline))
        @if report.samples == 0 { p.callout { "There are no samples." } } @else { (findings) }
        @if report.loads.samples > 0 { (section("Loads, by where the data came from", loads)) }
        (Rankings(report).draw("Functions", "Function, and its costliest line", &functions.collect::<Vec<_>>(), report.function_count))
        (Rankings(report).draw("Data", "Object", &objects.collect::<Vec<_>>(), report.object_count))
        @if report.stores.samples > 0 { (section("Stores, by where the cache line was", levels(&report.stores))) }
    }
}

pub fn write(out: &mut dyn Write, Gated { report, gate }: Gated, command: &str) -> io::Result<()> {
    let (title, body) = match &report.overview {
        Some(overview) => ("Where loads and stores found their data", measured(overview, findings::findings(report))),
        None => (
            "Which data the program waits for",
            html! { p { (summary(report)) } (findings::findings(report)) (findings::profile(report)) },
        ),
    };
    let body = html! { @if let Some(gate) = gate { (super::gate::callout(gate)) } (body) };
    Page { title, command, notes: &report.notes }.write(out, body)
}
