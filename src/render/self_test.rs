//! `doctor --self-test` as text.

use std::io::{self, Write};

use super::text::wrapped;
use crate::report::self_test::{Outcome, SelfTest};

pub fn text(out: &mut dyn Write, test: &SelfTest) -> io::Result<()> {
    const INDENT: &str = "            ";
    let mut previous = "";
    for trial in &test.trials {
        let outcome = match trial.outcome {
            Outcome::Agrees => "agrees",
            Outcome::Disagrees => "DISAGREES",
            Outcome::NotTested => "not tested",
        };
        writeln!(out, "{outcome:10}  {}", trial.title)?;
        if trial.outcome != Outcome::NotTested || trial.detail != previous {
            write!(out, "{}", wrapped(&trial.detail, INDENT, INDENT))?;
        }
        previous = &trial.detail;
    }
    let [agree, disagree, untested] =
        [Outcome::Agrees, Outcome::Disagrees, Outcome::NotTested].map(|outcome| test.count(outcome));
    writeln!(out, "\nAgree: {agree}. Disagree: {disagree}. Not tested: {untested}.")?;
    if disagree > 0 {
        writeln!(out, "Other programs disturb these tests, so repeat them on an idle machine.")?;
    }
    Ok(())
}
