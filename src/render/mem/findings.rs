//! The default view of `mem report`, as text: the findings, and then the profile or what hardware measured.

use std::io::{self, Write};

use super::layout;
use super::overview::{self, shortened, write_table};
use crate::render::declaration;
use crate::render::said::Said;
use crate::render::text::{many, wrapped};
use crate::report::findings::Region;
use crate::report::locality::{FieldAccess, Finding, Locality, ProfileRow, Weight, approximate_bytes};

const INDENT: &str = "   ";
pub const PROFILE_LEGEND: &str = "In the tables below, \"beyond L2\" estimates the share of time spent waiting for data \
    that is too large for L2. The working set is how much memory the accesses cover.";

/// What a share is a share of.
pub fn basis(report: &Locality) -> &'static str {
    match report.weighted_by {
        Weight::Time => "time",
        Weight::Latency => "load latency",
        Weight::Samples => "samples",
    }
}

/// Says how a run was sampled by the timer or ptrace, and how much of it waits for memory.
pub fn summary(report: &Locality) -> String {
    let fallback = report.fallback.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    let seconds = report.cpu_seconds.map(|seconds| format!(" in {seconds:.2} s of CPU time")).unwrap_or_default();
    let l2 = approximate_bytes(report.caches.l2_bytes);
    let l2 = if report.caches.assumed { format!("assumed to be {l2}") } else { l2 };
    let beyond = report.beyond_l2_percent.map(|percent| {
        format!(" An estimated {percent:.0}% of the time is spent waiting for data that is too large for L2 ({l2}).")
    });
    let (sampler, samples) = (report.sampler.name(), many(report.samples, "sample"));
    format!("Sampled by {sampler}{fallback}: {samples}{seconds}.{}", beyond.unwrap_or_default())
}

/// What to say when no finding asks for a change, or when one could have been missed.
pub fn conclusion(report: &Locality) -> Option<String> {
    let has_fault = report.findings.iter().any(|finding| finding.pattern.is_fault());
    match &report.cannot_judge {
        Some(reason) if has_fault => Some(format!("The findings may be incomplete. {reason}")),
        Some(reason) => Some(format!("Cannot judge the loops of this run. {reason}")),
        None if has_fault => None,
        None => Some("No loop was found that would gain from another data layout or order of accesses.".to_owned()),
    }
}

/// As in "`orders` (`order`, on the heap)".
pub fn subject(finding: &Finding) -> String {
    let region = match finding.region {
        Region::Global => Some("global"),
        Region::Heap => Some("on the heap"),
        Region::Stack => Some("on the stack"),
        Region::Mapping => Some("in a mapping"),
        Region::Kernel | Region::Unknown => None,
    };
    if finding.variable.is_none() && finding.fields.is_empty() {
        return finding.object.clone();
    }
    let type_name = finding.type_name.as_ref().filter(|name| **name != finding.object);
    let details: Vec<String> =
        type_name.map(|name| format!("`{}`", shortened(name))).into_iter().chain(region.map(str::to_owned)).collect();
    let object = shortened(&finding.object);
    if details.is_empty() { format!("`{object}`") } else { format!("`{object}` ({})", details.join(", ")) }
}

/// As in "In `turnover` at orders.c:27, in the loop at orders.c:24."
pub fn place(finding: &Finding) -> Option<String> {
    let function = finding.function.as_ref().map(|name| format!("`{}`", shortened(name)));
    let mut text = match (function, finding.source.as_ref().or(finding.code.as_ref())) {
        (Some(function), Some(source)) => format!("In {function} at {source}"),
        (Some(function), None) => format!("In {function}"),
        (None, source) => format!("At {}", source?),
    };
    text.extend(finding.via.as_ref().map(|via| format!(", through `{}`", shortened(via))));
    let own_loop = finding.loop_source.as_ref().filter(|&source| Some(source) != finding.source.as_ref());
    text.extend(own_loop.map(|source| format!(", in the loop at {source}")));
    Some(text + ".")
}

/// The bytes, the kind of access, the samples and the field.
pub fn access_cells(access: &FieldAccess) -> [String; 4] {
    let kind = match access {
        FieldAccess { is_link: true, .. } => "link",
        FieldAccess { writes: true, .. } => "write",
        _ => "read",
    };
    let field = access.field.as_ref().map_or("-".to_owned(), |field| shortened(&field.to_string()));
    let last = access.offset.saturating_add(access.size).saturating_sub(1);
    [format!("{}-{last}", access.offset), kind.to_owned(), access.samples.to_string(), field]
}

fn write_finding(
    out: &mut dyn Write,
    report: &Locality,
    number: usize,
    finding: &Finding,
    said: &mut Said,
) -> io::Result<()> {
    let title = finding.pattern.name().replace('-', " ").to_uppercase();
    let program = finding.program.as_ref().filter(|_| report.programs.len() > 1);
    let program = program.map(|name| format!(" in {name}")).unwrap_or_default();
    let head =
        format!("{number}. {title}, {:.0}% of {}{program}: {}", finding.percent, basis(report), subject(finding));
    write!(out, "\n{}", wrapped(&head, "", INDENT))?;
    for text in place(finding).iter().chain([&finding.explanation]) {
        write!(out, "{}", wrapped(text, INDENT, INDENT))?;
    }
    let proposal = finding.layout.as_ref().filter(|layout| !layout.after.is_empty());
    if let Some(own) = proposal {
        layout::before(out, own, INDENT, true)?;
        said.once(layout::LEGEND).iter().try_for_each(|legend| write!(out, "{}", wrapped(legend, INDENT, INDENT)))?;
    } else if finding.type_name.is_some() || finding.accesses.len() > 1 {
        let titles = ["bytes", "access", "samples", "field"].map(str::to_owned);
        let cells = [titles].into_iter().chain(finding.accesses.iter().map(access_cells));
        write_table(out, INDENT, &cells.map(Vec::from).collect::<Vec<_>>(), 1)?;
    }
    let Some(fix) = &finding.fix else { return Ok(()) };
    let advice = said.advice(number, fix, finding.declaration.as_ref());
    write!(out, "{}", wrapped(&format!("Fix: {}", advice.text), INDENT, INDENT))?;
    advice.declaration.iter().try_for_each(|proposed| declaration::write(out, proposed, INDENT))?;
    proposal.filter(|_| !advice.is_repeat).map_or(Ok(()), |own| layout::after(out, own, INDENT, true))
}

/// The lists of the profile, each with the name of one of its rows.
pub fn profile_lists(report: &Locality) -> [(&'static str, &[ProfileRow]); 5] {
    let profile = &report.profile;
    [
        ("variable", &profile.variables),
        ("type", &profile.types),
        ("field", &profile.fields),
        ("function", &profile.functions),
        ("source line", &profile.lines),
    ]
}

/// The share, the part of it beyond L2, the working set and the name.
pub fn profile_cells(row: &ProfileRow) -> [String; 4] {
    let library = row.library_source.as_ref().map(|source| format!(" (through {source})")).unwrap_or_default();
    let working_set = row.working_set.map_or("unknown".to_owned(), |set| set.to_string());
    [
        format!("{:.1}%", row.percent),
        format!("{:.1}%", row.beyond_l2_percent),
        working_set,
        shortened(&row.name) + &library,
    ]
}

/// With `is_brief`, the profile leaves out the rows that have under 1%.
pub fn text(out: &mut dyn Write, report: &Locality, is_brief: bool) -> io::Result<()> {
    let summary = report.overview.as_ref().map_or_else(|| summary(report), overview::summary);
    write!(out, "{}", wrapped(&summary, "", ""))?;
    if let Some(shown) = &report.shown_type {
        return writeln!(out).and_then(|()| layout::of_type(out, shown));
    }
    let mut said = Said::default();
    for (number, finding) in (1..).zip(&report.findings) {
        write_finding(out, report, number, finding, &mut said)?;
    }
    if let Some(conclusion) = conclusion(report) {
        write!(out, "\n{}", wrapped(&conclusion, "", ""))?;
    }
    if let Some(overview) = &report.overview {
        return overview::write(out, overview);
    }
    for (noun, rows) in profile_lists(report) {
        let shown = rows.iter().filter(|row| !is_brief || row.percent >= 1.0).map(profile_cells);
        let titles = [basis(report), "beyond L2", "working set", noun].map(str::to_owned);
        let table: Vec<Vec<String>> = [titles].into_iter().chain(shown).map(Vec::from).collect();
        if table.len() > 1 {
            said.once(PROFILE_LEGEND).iter().try_for_each(|legend| write!(out, "\n{}", wrapped(legend, "", "")))?;
            writeln!(out, "\nTime at loads and stores, by {noun}")?;
            write_table(out, "", &table, 1)?;
        }
    }
    Ok(())
}
