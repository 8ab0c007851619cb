//! Tracks whether each side's runs failed or were cut short, which keeps a gate from judging their figures.

use super::figures::Figure;
use crate::analysis::counts::Reading;
use crate::event::Tool;
use crate::report::compare::{FigureKind, Per};
use crate::report::first_few;
use crate::sorting::SortedSet;

const MAX_STATUSES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Runs {
    count: usize,
    /// How many ended by themselves with a status other than 0, and those statuses.
    failed: usize,
    statuses: SortedSet<u8>,
    /// How many were ended early, as by `--timeout` or Ctrl-C.
    stopped: usize,
    /// Whether the kernel dropped the counters of some program.
    pub lost_counters: bool,
}

impl Runs {
    /// Takes the last reading of a run.
    pub fn add(&mut self, run: &Reading) {
        self.count += 1;
        self.lost_counters |= run.dropped.is_some();
        if run.stopped {
            self.stopped += 1;
        } else if let Some(status @ 1..) = run.exit_status {
            self.failed += 1;
            self.statuses.insert(status);
        }
    }

    fn share(&self, some: usize) -> String {
        if self.count == 1 { "its only run".to_owned() } else { format!("{some} of its {} runs", self.count) }
    }
}

/// Why figures do not show the whole work of both commands. Each reason is a sentence.
#[derive(Debug, Default)]
pub struct Flaws {
    of_every_figure: Vec<String>,
    /// The flaws that affect only counters, and not the times that percache measures itself.
    of_counters: Vec<String>,
}

impl Flaws {
    /// Each side comes with its name.
    pub fn find(sides: [(&str, &Runs); 2], per: Per) -> Self {
        let mut flaws = Self::default();
        // Stopping a run is the usual way to measure a server, but its totals cannot be compared with those of a
        // complete run.
        let stops_matter = per == Per::Run && sides.iter().any(|(_, runs)| runs.stopped < runs.count);
        for (name, runs) in sides {
            if runs.failed > 0 {
                let statuses: Vec<String> = runs.statuses.iter().map(u8::to_string).collect();
                flaws.of_every_figure.push(format!(
                    "The command of {name} failed with status {} in {}. Record it again, with `|| true` in a shell if \
                     that status is expected.",
                    first_few(&statuses, MAX_STATUSES),
                    runs.share(runs.failed)
                ));
            }
            if runs.stopped > 0 && stops_matter {
                flaws.of_every_figure.push(format!(
                    "The command of {name} was not counted to its end in {}. Record it again, or compare rates with \
                     `--per second`.",
                    runs.share(runs.stopped)
                ));
            }
            if runs.lost_counters {
                flaws.of_counters.push(format!("The kernel dropped the counters of a program that {name} ran."));
            }
        }
        flaws
    }

    /// Returns the first flaw that affects this figure.
    pub fn of(&self, figure: &Figure) -> Option<&String> {
        let needs_counters = figure.key.kind != FigureKind::Time && Tool::named(&figure.name).is_none();
        self.of_every_figure.first().or(self.of_counters.first().filter(|_| needs_counters))
    }

    pub fn into_warnings(self) -> Vec<String> {
        let mut warnings = [self.of_every_figure, self.of_counters].concat();
        warnings.dedup();
        warnings
    }
}
