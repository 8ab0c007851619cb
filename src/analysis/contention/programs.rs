//! Says which programs of a run were judged, and why the others were not.
//!
//! A run is often a script or a test suite, with many programs in it. Finding nothing in one of them says nothing
//! about another, so each sampler's analysis judges every program by itself. This file turns those judgements into
//! the report's list, and sets the toolchain aside: a `cargo test` that compiles first should not fail on what
//! happens inside the compiler.

use std::cmp::Reverse;
use std::path::Path;

use crate::recording::{ProcessId, Tasks};
use crate::report::findings::{ProgramSummary, Standing};
use crate::report::first_few;
use crate::sorting::OrderBy;

/// A program that used less CPU time than this, in nanoseconds, is too short to be judged.
pub const SHORTEST_JUDGED_NS: u64 = 50_000_000;

/// What a sampler's analysis could see of one program: a process, or several that share writable memory.
#[derive(Clone, Debug)]
pub struct Judgement {
    /// Never empty. The first gives the program its name.
    pub processes: Vec<ProcessId>,
    /// How many of its threads were seen to run.
    pub threads: usize,
    /// `None` where the samples do not measure time.
    pub cpu_ns: Option<u64>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A contended line in it would have been found.
    Judged,
    TooShort,
    /// It ran long enough to matter, but a contended line could have gone unseen. The text says why, and what to
    /// do about it, in whole sentences.
    Unseen(String),
}

/// The CPU time that one thread used, and from when to when it used it.
#[derive(Clone, Copy, Debug)]
pub struct ThreadTime {
    pub start: u64,
    pub end: u64,
    pub cpu_ns: u64,
}

impl ThreadTime {
    pub fn total(threads: &[Self]) -> u64 {
        threads.iter().fold(0, |sum, thread| sum.saturating_add(thread.cpu_ns))
    }
}

/// The CPU time that a program's threads could have spent running beside each other, given enough CPUs.
///
/// A test runner that starts one thread after another has many threads and nothing to contend with. So this finds the
/// heaviest chain of threads that never overlap in time. Only the other threads can have run beside it, and each of
/// their nanoseconds pairs with at most one of the chain's.
pub fn time_with_rivals(threads: &[ThreadTime]) -> u64 {
    let mut by_end = threads.to_vec();
    by_end.order_by_number(|thread| thread.end);
    // The weight of the heaviest chain among the first so many threads.
    let mut heaviest = vec![0u64];
    for (count, thread) in by_end.iter().enumerate() {
        let ended_before = by_end[..count].partition_point(|earlier| earlier.end < thread.start);
        heaviest.push(heaviest[count].max(heaviest[ended_before].saturating_add(thread.cpu_ns)));
    }
    let total = ThreadTime::total(threads);
    total.min((total - heaviest[by_end.len()]).saturating_mul(2))
}

/// Whether a file is a compiler, a linker or a build tool. docs/c2c.md has the same list.
fn is_toolchain_file(path: &Path) -> bool {
    const NAMES: &str = "cargo cargo-nextest cargo-clippy clippy-driver rustc rustdoc rustup rust-lld sccache ccache \
        cc c++ gcc g++ cc1 cc1plus collect2 lto1 clang clang++ as ar ld ld.bfd ld.gold ld.lld lld mold ld.mold \
        make gmake cmake ctest ninja go";
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Distributions install `x86_64-linux-gnu-gcc-12` as the real file behind `gcc`.
    let name = name.trim_end_matches(" (deleted)").rsplit("-linux-gnu-").next().unwrap_or_default();
    let is_version = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let name = name.rsplit_once('-').filter(|(_, version)| is_version(version)).map_or(name, |(stem, _)| stem);
    // Go's own tools have common words for names, such as `compile` and `link`, so their folder tells them.
    let is_go_tool = path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("pkg/tool"));
    is_go_tool || NAMES.split_whitespace().any(|tool| tool == name)
}

/// The programs of a run that belong to the toolchain.
pub struct Toolchain<'a> {
    /// `None` if no program is set aside.
    tasks: Option<&'a Tasks>,
}

impl<'a> Toolchain<'a> {
    /// Nothing is set aside if the user chose the programs by name, or if the run has no other program: the
    /// toolchain is then what the user wants judged.
    pub fn of(tasks: &'a Tasks, judgements: &[Judgement], is_chosen_by_name: bool) -> Self {
        let all = Self { tasks: Some(tasks) };
        let has_others = judgements.iter().any(|program| !all.holds(program.processes.iter().copied()));
        Self { tasks: Some(tasks).filter(|_| has_others && !is_chosen_by_name) }
    }

    /// Whether every one of the processes runs a program of the toolchain.
    pub fn holds(&self, mut processes: impl Iterator<Item = ProcessId>) -> bool {
        self.tasks.is_some_and(|tasks| {
            processes.all(|process| tasks.executable(process).is_some_and(|file| is_toolchain_file(&file.path)))
        })
    }
}

/// The list for the report, with the programs that used most CPU time first.
pub fn summaries(judgements: &[Judgement], tasks: &Tasks, toolchain: &Toolchain) -> Vec<ProgramSummary> {
    let summary = |program: &Judgement| {
        let (standing, reason) = match &program.outcome {
            _ if toolchain.holds(program.processes.iter().copied()) => (
                Standing::Toolchain,
                Some(
                    "It is part of the toolchain (a compiler, linker or build tool). To judge \
                     it, name it with --comm."
                        .to_owned(),
                ),
            ),
            Outcome::Judged => (Standing::Judged, None),
            Outcome::TooShort => (Standing::TooShort, Some("It was too short to be judged.".to_owned())),
            Outcome::Unseen(reason) => (Standing::CannotJudge, Some(reason.clone())),
        };
        let mut pids: Vec<u32> = program.processes.iter().map(|process| process.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        ProgramSummary {
            name: tasks.program_name(program.processes[0]).map(str::to_owned),
            pids,
            threads: program.threads,
            cpu_seconds: program.cpu_ns.map(|nanoseconds| nanoseconds as f64 / 1e9),
            judged: standing == Standing::Judged,
            standing,
            reason,
        }
    };
    let mut by_time: Vec<&Judgement> = judgements.iter().collect();
    by_time.order_by_key(|program| (Reverse(program.cpu_ns), program.processes[0]));
    by_time.into_iter().map(summary).collect()
}

/// Why the run cannot be judged, if that is so of any of its programs.
pub fn cannot_judge(programs: &[ProgramSummary]) -> Option<String> {
    let mut unseen = programs.iter().filter(|program| program.standing == Standing::CannotJudge);
    let first = unseen.next()?;
    let reason = first.reason.as_deref().unwrap_or_default();
    if programs.len() == 1 {
        return Some(reason.to_owned());
    }
    let others = ProgramSummary::distinct_names(unseen);
    let others = match others.is_empty() {
        true => String::new(),
        false => format!(
            " These programs cannot be judged either: {}. --format json gives the reason for each.",
            first_few(&others, 3)
        ),
    };
    Some(format!("In {}: {reason}{others}", first.label()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_rivals_only_for_the_time_that_could_overlap() {
        let rivalry = |threads: &[(u64, u64, u64)]| {
            time_with_rivals(&Vec::from_iter(threads.iter().map(|&(start, end, cpu_ns)| ThreadTime {
                start,
                end,
                cpu_ns,
            })))
        };
        assert_eq!(rivalry(&[(0, 200, 100), (0, 200, 100)]), 200, "two threads on one CPU");
        assert_eq!(rivalry(&[(0, 200, 200), (50, 80, 30)]), 60, "a brief helper");
        assert_eq!(rivalry(&[(0, 300, 2), (1, 99, 98), (100, 199, 99), (200, 299, 99)]), 4, "one test after another");
        assert_eq!([rivalry(&[]), rivalry(&[(0, 9, 9)])], [0, 0]);
    }

    #[test]
    fn the_toolchain_is_known_by_its_files_and_a_similar_name_is_not_enough() {
        let tools = [
            "/home/a/.rustup/toolchains/stable/bin/rustc",
            "/usr/bin/x86_64-linux-gnu-gcc-12",
            "/usr/bin/aarch64-linux-gnu-ld.bfd",
            "/usr/lib/llvm-14/bin/clang-14",
            "/usr/lib/go-1.19/pkg/tool/linux_amd64/compile",
        ];
        let others = ["/app/compile", "/app/link", "/app/target/debug/deps/cargo-0f3a9c", "/app/gold", "/app/go.test"];
        assert_eq!(tools.map(|path| is_toolchain_file(Path::new(path))), [true; 5]);
        assert_eq!(others.map(|path| is_toolchain_file(Path::new(path))), [false; 5]);
    }
}
