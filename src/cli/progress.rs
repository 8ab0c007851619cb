//! The progress bar of the commands that measure for a while.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It is drawn only on a terminal, and only when it is told of progress, so it never disturbs a measurement. It clears
/// itself when it is dropped.
pub struct Bar(ProgressBar);

impl Bar {
    fn new(template: &str, is_shown: bool) -> Self {
        let bar = if is_shown { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(bar.with_style(style).with_finish(ProgressFinish::AndClear))
    }

    /// Counts the runs of a command.
    pub fn of_runs(is_shown: bool) -> Self {
        Self::new("Running {bar:40} {pos}/{len}, {eta} left", is_shown)
    }

    pub fn of_measuring() -> Self {
        Self::new("Measuring {bar:40} {percent}%", true)
    }

    pub fn show(&self, done: u64, planned: u64) {
        self.0.update(|state| {
            state.set_len(planned);
            state.set_pos(done);
        });
    }
}
