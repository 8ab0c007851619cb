//! perf's `-x` layout.

use std::borrow::Cow;
use std::io::{self, Write};

use super::{count_text, shows_counters, shows_place};
use crate::render::text::{printable, seconds};
use crate::report::stat::{Period, StatReport};

pub struct Csv {
    pub separator: String,
    /// Start the rows of a whole run with the word `summary`, where intervals have their time.
    pub mark_summary: bool,
}

impl Csv {
    /// Quotes as RFC 4180 does. Control characters are escaped, so a row is always one line.
    fn field<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match printable(text) {
            text if text.contains('"') || text.contains(&self.separator) => {
                format!("\"{}\"", text.replace('"', "\"\"")).into()
            }
            text => text,
        }
    }

    pub fn write(&self, out: &mut dyn Write, report: &StatReport) -> io::Result<()> {
        let separator = &self.separator;
        let period = match report.period {
            Period::Interval { end } => seconds(end) + separator,
            Period::Whole(_) if self.mark_summary => format!("summary{separator}"),
            Period::Whole(_) => String::new(),
        };
        for row in &report.rows {
            write!(out, "{period}")?;
            if shows_place(report) {
                write!(out, "{}{separator}", self.field(&row.place.to_string()))?;
            }
            if shows_counters(report) {
                write!(out, "{}{separator}", row.counters)?;
            }
            let count = count_text(row).unwrap_or_else(str::to_owned);
            write!(
                out,
                "{count}{separator}{}{separator}{}",
                self.field(&row.series.unit),
                self.field(&row.series.name)
            )?;
            if report.has_cgroups {
                write!(out, "{separator}{}", self.field(row.series.cgroup.as_deref().unwrap_or("")))?;
            }
            if let Some(noise) = row.noise {
                write!(out, "{separator}{noise:.2}%")?;
            }
            writeln!(
                out,
                "{separator}{}{separator}{}.00{separator}{separator}",
                row.running,
                row.whole_percent_running()
            )?;
        }
        Ok(())
    }
}
