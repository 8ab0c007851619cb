//! `doctor` as text.

use std::io::{self, Write};

use super::text::wrapped;
use crate::report::doctor::Diagnosis;

pub fn text(out: &mut dyn Write, diagnosis: &Diagnosis) -> io::Result<()> {
    let known = |text: &Option<String>| text.clone().unwrap_or_else(|| "unknown".to_owned());
    let paranoid = known(&diagnosis.perf_event_paranoid.map(|level| level.to_string()));
    let held = if diagnosis.capabilities.is_empty() {
        "no capabilities".to_owned()
    } else {
        diagnosis.capabilities.join(", ")
    };
    for (label, fact) in [
        ("CPU     ", [&diagnosis.cpu, &diagnosis.cpu_id].into_iter().flatten().cloned().collect::<Vec<_>>().join(", ")),
        ("Kernel  ", known(&diagnosis.kernel)),
        ("User    ", format!("{held}; kernel.perf_event_paranoid is {paranoid}")),
        ("PMUs    ", diagnosis.pmus.join(", ")),
    ] {
        write!(out, "{}", wrapped(&fact, label, "        "))?;
    }
    writeln!(out)?;
    let mut previous = None;
    for check in &diagnosis.checks {
        writeln!(out, "{} {}", if check.works { "yes" } else { "NO " }, check.title)?;
        if let Some(detail) = check.detail.as_ref().filter(|_| check.detail.as_ref() != previous) {
            write!(out, "{}", wrapped(detail, "      ", "      "))?;
        }
        previous = check.detail.as_ref();
    }
    Ok(())
}
