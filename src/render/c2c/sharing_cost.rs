//! The words of `c2c --measure`, which every format shares.

use std::io::{self, Write};

use crate::render::text::{counted, wrapped};
use crate::report::findings::Findings;
use crate::report::sharing_cost::{PayingCode, SharingCost};

/// Formats a percentage as a whole number, and never as `-0%`.
fn whole(percent: f64) -> String {
    format!("{}%", percent.round() as i64)
}

/// Returns the result in one sentence, or the reason why there is none.
pub fn headline(cost: &SharingCost) -> String {
    let (Some(saved), Some(low), Some(high)) = (cost.cpu_saved_percent, cost.low, cost.high) else {
        return format!("The cost of sharing could not be measured. {}", cost.reason.as_deref().unwrap_or_default());
    };
    let interval = format!("{}% interval: {} to {}", cost.confidence, whole(low), whole(high));
    match low > 0.0 {
        true => format!("Measured: sharing costs {} of the CPU time ({interval}).", whole(saved)),
        false => {
            format!("Measured: sharing has no clear cost. Running on one CPU saves {} ({interval}).", whole(saved))
        }
    }
}

/// Returns the sentences that follow the headline. If there is code that paid, the last one introduces it.
pub fn details(cost: &SharingCost, has_gate: bool) -> Vec<String> {
    let mut sentences = Vec::new();
    if let (Some(all), Some(one)) = (cost.cpu_seconds, cost.one_cpu_seconds) {
        sentences.push(format!(
            "The command takes {all:.2} s of CPU time on {}, and {one:.2} s on one CPU, where no cache line moves \
             between cores. Each figure is the mean of {} without sampling. The difference includes true sharing, so \
             a new layout may gain less.",
            counted(cost.cpus, "CPU"),
            counted(cost.runs, "run"),
        ));
    }
    sentences.extend(cost.notes.iter().cloned());
    sentences.extend(has_gate.then(|| "The gate judges the findings, and not this measurement.".to_owned()));
    if cost.unexplained {
        let list = if cost.paid_by.is_empty() {
            ""
        } else {
            " The time is lost in this code (as a share of all \
             samples):"
        };
        sentences.push(format!("The findings explain less than half of this cost.{list}"));
    }
    sentences
}

/// As in `publish (queue.c:31, server+0x1234)`.
pub fn place_of(code: &PayingCode) -> String {
    match (&code.function, &code.source) {
        (Some(function), Some(source)) => format!("{function} ({source}, {})", code.code),
        (Some(name), None) | (None, Some(name)) => format!("{name} ({})", code.code),
        (None, None) => code.code.clone(),
    }
}

/// Returns all that there is to say, for a format that has only sentences. It is empty without `--measure`.
pub fn sentences(report: &Findings) -> Vec<String> {
    let Some(cost) = &report.measured else { return Vec::new() };
    let paying = cost.paid_by.iter().map(|code| format!("{}: `{}`", whole(code.percent), place_of(code)));
    [headline(cost).replace('\n', " ")].into_iter().chain(details(cost, report.gate.is_some())).chain(paying).collect()
}

/// Writes nothing for a run without `--measure`.
pub fn write(out: &mut dyn Write, report: &Findings) -> io::Result<()> {
    let Some(cost) = &report.measured else { return Ok(()) };
    write!(out, "\n{}", wrapped(&headline(cost), "", "   "))?;
    details(cost, report.gate.is_some()).iter().try_for_each(|text| write!(out, "{}", wrapped(text, "   ", "   ")))?;
    let mut paying = cost.paid_by.iter().map(|code| format!("{:>4}  {}", whole(code.percent), place_of(code)));
    paying.try_for_each(|line| write!(out, "{}", wrapped(&line, "   ", "         ")))
}
