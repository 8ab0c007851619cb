//! The levels and latencies that hardware measured, as text.

use std::io::{self, Write};

use crate::render::text::{WIDTH, many, percent, printable, with_separators};
use crate::report::mem::{Accesses, Function, Latency, Object, Overview, Ranking, Usage};

const ABSENT: &str = "-";
const LONGEST_WHOLE_NAME: usize = 60;

fn count(count: u64) -> String {
    with_separators(&count.to_string())
}

/// Figures stand to the right and the last `texts` columns to the left. A column with nothing in it is left out.
/// The last cell of a row goes on further lines if it must.
pub fn write_table(out: &mut dyn Write, margin: &str, rows: &[Vec<String>], texts: usize) -> io::Result<()> {
    let last = rows[0].len() - 1;
    let has_values = |column: &usize| rows[1..].iter().any(|row| ![ABSENT, "0"].contains(&row[*column].as_str()));
    let width = |column: usize| (column, rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let widths: Vec<(usize, usize)> = (0..last).filter(has_values).map(width).collect();
    for row in rows {
        let cell = |&(column, width): &(usize, usize)| match column + texts > last {
            true => format!("{:width$}  ", row[column]),
            false => format!("{:>width$}  ", row[column]),
        };
        let start = margin.to_owned() + &widths.iter().map(cell).collect::<String>();
        let indent = " ".repeat((start.len() + 2).min(WIDTH - 20));
        let options = textwrap::Options::new(WIDTH).initial_indent(&start).subsequent_indent(&indent);
        writeln!(out, "{}", textwrap::fill(&printable(&row[last]), options))?;
    }
    Ok(())
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(str::to_owned).into()
}

/// Its share, mean, three percentiles and maximum.
fn latency_cells(latency: Option<&Latency>) -> [String; 6] {
    latency.map_or([ABSENT; 6].map(str::to_owned), |it| {
        let [p50, p90, p99, max] = [it.p50, it.p90, it.p99, it.max].map(|cycles| cycles.to_string());
        [percent(it.share), format!("{:.0}", it.mean), p50, p90, p99, max]
    })
}

fn write_levels(out: &mut dyn Write, title: &str, accesses: &Accesses) -> io::Result<()> {
    if accesses.samples == 0 {
        return Ok(());
    }
    let line = |samples, share, latency: &Option<Latency>, name: &str| {
        [&[count(samples), percent(share)][..], &latency_cells(latency.as_ref()), &[name.to_owned()]].concat()
    };
    let mut rows = vec![row(["samples", "share", "latency", "mean", "p50", "p90", "p99", "max", "level"])];
    rows.extend(accesses.levels.iter().map(|it| line(it.samples, it.share, &it.latency, it.level)));
    rows.extend((accesses.levels.len() > 1).then(|| line(accesses.samples, 1.0, &accesses.latency, "all")));
    writeln!(out, "\n{title}")?;
    write_table(out, "", &rows, 1)
}

fn write_ranking<'a>(
    out: &mut dyn Write,
    (title, noun): (&str, &str),
    report: &Overview,
    listed: impl ExactSizeIterator<Item = (String, &'a Usage)>,
    all: usize,
) -> io::Result<()> {
    let basis = if report.ranked_by == Ranking::LoadLatency { "load latency" } else { "samples" };
    match listed.len() {
        0 => return Ok(()),
        shown if shown < all => {
            writeln!(out, "\n{title}, by {basis} ({shown} of {}; -v lists all)", count(all as u64))?
        }
        _ => writeln!(out, "\n{title}, by {basis}")?,
    }
    let line = |(name, usage): (String, &Usage)| {
        let [share, _, p50, p90, p99, _] = latency_cells(usage.latency.as_ref());
        let level = usage.main_level.unwrap_or(ABSENT).to_owned();
        let [loads, stores, others] = [usage.loads, usage.stores, usage.others].map(count);
        vec![share, loads, stores, others, p50, p90, p99, level, name]
    };
    let titles = row(["latency", "loads", "stores", "others", "p50", "p90", "p99", "mostly from", noun]);
    write_table(out, "", &[titles].into_iter().chain(listed.map(line)).collect::<Vec<_>>(), 2)
}

/// Shortens a long name by replacing its template or generic arguments with `<..>`.
pub fn shortened(name: &str) -> String {
    let (mut short, mut depth) = (String::new(), 0);
    for (at, letter) in name.char_indices() {
        match letter {
            '<' if depth > 0 => depth += 1,
            '<' if name[..at].ends_with(char::is_alphanumeric) && !name[..at].ends_with("operator") => {
                short += "<..>";
                depth = 1;
            }
            '>' if depth > 0 && !name[..at].ends_with('-') => depth -= 1,
            _ if depth == 0 => short.push(letter),
            _ => {}
        }
    }
    if name.len() > LONGEST_WHOLE_NAME && depth == 0 { short } else { name.to_owned() }
}

fn function_name(Function { function, binary, source, .. }: &Function) -> String {
    match (function.as_deref().map(shortened), source.as_ref().or(binary.as_ref())) {
        (Some(function), Some(place)) => format!("{function} ({place})"),
        (Some(function), None) => function,
        (None, _) => format!("unnamed code{}", binary.as_ref().map(|it| format!(" in {it}")).unwrap_or_default()),
    }
}

fn object_name(Object { name, region, file, .. }: &Object) -> String {
    match (name, file) {
        (Some(name), _) if *region == "global" => name.clone(),
        (Some(name), _) => format!("{region}: {name}"),
        (None, Some(file)) => format!("{region}: in {file}"),
        (None, None) => (*region).to_owned(),
    }
}

pub fn summary(report: &Overview) -> String {
    let (loads, stores) = (many(report.loads.samples, "load"), many(report.stores.samples, "store"));
    let sampler = match report.sampler {
        "other" => String::new(),
        sampler => format!("Sampled by {}: ", sampler.to_uppercase()),
    };
    let mut summary = match report.other_operations {
        0 => format!("{sampler}{loads} and {stores}."),
        others => format!("{sampler}{loads}, {stores} and {}.", many(others, "other sample")),
    };
    if report.loads.latency.is_some() || report.stores.latency.is_some() {
        summary += " Latencies are in cycles. The \"latency\" column is each row's share of the total latency.";
    }
    if let Some(cycles) = report.least_latency {
        summary += &format!(" Loads quicker than {cycles} cycles were not sampled.");
    }
    summary
}

pub fn write(out: &mut dyn Write, report: &Overview) -> io::Result<()> {
    write_levels(out, "Loads, by where the data came from", &report.loads)?;
    write_levels(out, "Stores, by where the cache line was", &report.stores)?;
    let functions = report.functions.iter().map(|function| (function_name(function), &function.usage));
    write_ranking(out, ("Functions", "function (costliest line)"), report, functions, report.function_count)?;
    let objects = report.objects.iter().map(|object| (object_name(object), &object.usage));
    write_ranking(out, ("Data", "object"), report, objects, report.object_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_names_lose_their_arguments() {
        let long = "<alloc::vec::Vec<std::sync::Arc<dyn Fn() -> u8>,A> as core::clone::Clone>::clone";
        assert_eq!(shortened(long), "<alloc::vec::Vec<..> as core::clone::Clone>::clone");
        assert_eq!(shortened("Queue<int>::push"), "Queue<int>::push");
    }
}
