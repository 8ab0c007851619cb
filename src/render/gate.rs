//! What the gate of `c2c` or `mem` has to say, in words that every format shares.

use std::io::{self, Write};

use super::c2c::findings::ranges;
use super::text::{printable, wrapped};
use crate::report::findings::{Gate, GateOutcome};

/// The most unmatched entries that are listed. JSON has them all.
const MOST_UNMATCHED: usize = 20;

fn numbered(numbers: &[usize]) -> String {
    let ids: Vec<u32> = numbers.iter().map(|&number| number as u32).collect();
    format!("finding{} {}", if ids.len() == 1 { "" } else { "s" }, ranges(&ids))
}

/// The outcome, and what became of each finding.
pub fn outcome(gate: &Gate) -> String {
    let mut text = match gate.outcome {
        GateOutcome::Passed => "The gate passes.".to_owned(),
        GateOutcome::Failed => format!("The gate fails on {}.", numbered(&gate.failed)),
        GateOutcome::CannotJudge => "The gate cannot judge this run.".to_owned(),
    };
    if !gate.accepted.is_empty() {
        text += &format!(" The baseline accepts {}.", numbered(&gate.accepted));
    }
    if !gate.minor.is_empty() {
        text += &format!(" Below the threshold of {}%: {}.", gate.threshold, numbered(&gate.minor));
    }
    if !gate.in_toolchain.is_empty() {
        text += &format!(" Not judged, as part of the toolchain: {}.", numbered(&gate.in_toolchain));
    }
    if !gate.without_entry.is_empty() {
        text += &format!(
            " No baseline entry can be printed for some accesses of {}, because neither their data nor your calling \
             function has a name. Build with debug information and record with -g. Or put the library's function in \
             the baseline, which accepts every use of it.",
            numbered(&gate.without_entry)
        );
    }
    text
}

/// Some entries of a baseline, and the sentence that leads up to them.
pub struct Entries<'a> {
    pub introduction: String,
    pub entries: &'a [String],
}

impl Entries<'_> {
    pub fn sentence(&self) -> String {
        let quoted: Vec<String> = self.entries.iter().map(|entry| format!("`{}`", printable(entry))).collect();
        format!("{} {}.", self.introduction, quoted.join(", "))
    }
}

pub fn to_accept(gate: &Gate) -> Option<Entries<'_>> {
    let also = match gate.near_threshold.is_empty() {
        true => String::new(),
        false => format!(" and {}, which may fail in another run", numbered(&gate.near_threshold)),
    };
    let introduction = format!("To accept what fails{also}, save these lines in a file and pass it to --baseline:");
    (!gate.to_accept.is_empty()).then_some(Entries { introduction, entries: &gate.to_accept })
}

/// The data that an entry names, without a rule or a region before it, a function after it, or array indices.
fn data_of(entry: &str) -> String {
    let data = entry.split_once(" in ").map_or(entry, |(data, _)| data);
    let data = data.split_once(": ").map_or(data, |(_, data)| data);
    let data = data.strip_prefix('(').and_then(|rest| rest.split_once(") ")).map_or(data, |(_, data)| data);
    let steps = data.split('[').map(|step| step.trim_start_matches(|digit: char| digit.is_ascii_digit()));
    steps.collect::<Vec<_>>().join("[")
}

/// Says what to write for each entry that leaves out a crate or a namespace, as the report's table does. Two crates can
/// have a variable of the same name, so such an entry accepts nothing.
fn whole_names(short_entries: &[String], gate: &Gate) -> String {
    let advice = |short: &String| {
        let ending = format!("::{}", data_of(short));
        let is_whole = |entry: &&String| {
            data_of(entry).split_once(&ending).is_some_and(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let whole = gate.to_accept.iter().find(is_whole)?;
        Some(format!("In place of `{}`, write the whole name: `{}`. ", printable(short), printable(whole)))
    };
    short_entries.iter().filter_map(advice).collect()
}

pub fn unmatched(gate: &Gate) -> Option<Entries<'_>> {
    let entries = &gate.unmatched[..gate.unmatched.len().min(MOST_UNMATCHED)];
    let advice = match gate.outcome {
        GateOutcome::CannotJudge => "",
        _ => {
            ". Correct any that is misspelt. Remove any whose problem is fixed, so that the gate notices if it comes \
             back"
        }
    };
    let rest =
        if entries.len() < gate.unmatched.len() { ". --format json has them all. The first ones are" } else { "" };
    let introduction = match gate.unmatched.len() {
        0 => return None,
        1 => format!("1 entry of the baseline matches nothing in this run{advice}:"),
        count => format!("{count} entries of the baseline match nothing in this run{advice}{rest}:"),
    };
    Some(Entries { introduction: whole_names(entries, gate) + &introduction, entries })
}

/// The entries to add come last, and only they stand on lines of their own, so that they can be copied as a block.
pub fn write(out: &mut dyn Write, gate: &Gate) -> io::Result<()> {
    if let Some(unmatched) = unmatched(gate) {
        write!(out, "\n{}", wrapped(&unmatched.sentence(), "", ""))?;
    }
    let Some(Entries { introduction, entries }) = to_accept(gate) else {
        return write!(out, "\n{}", wrapped(&outcome(gate), "", ""));
    };
    write!(out, "\n{}", wrapped(&format!("{} {introduction}", outcome(gate)), "", ""))?;
    entries.iter().try_for_each(|entry| writeln!(out, "   {}", printable(entry)))
}
