//! `doctor --self-test`: runs workloads whose behaviour is known, and checks that the counters and samplers agree.

mod chase;
mod planted;

use std::ffi::OsString;

pub use self::planted::{Layout, contend};
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::report::self_test::{Outcome, SelfTest, Trial};

/// Whether the measurement agrees, with its figures as text. The error says why nothing was measured.
type Judgement = Result<(bool, String), String>;

fn trial(name: impl Into<String>, title: impl Into<String>, judgement: Judgement) -> Trial {
    let (outcome, detail) = match judgement {
        Ok((true, figures)) => (Outcome::Agrees, figures),
        Ok((false, figures)) => (Outcome::Disagrees, figures),
        Err(reason) => (Outcome::NotTested, reason),
    };
    Trial { name: name.into(), title: title.into(), outcome, detail }
}

/// `contender` gives a command that calls [`contend`]. The error is the status of a signal that ended the test.
pub fn run(machine: &Machine, tables: &Tables, contender: &dyn Fn(Layout) -> Vec<OsString>) -> Result<SelfTest, u8> {
    let mut trials = chase::trials(machine, tables);
    trials.extend(planted::trials(machine, tables, contender)?);
    Ok(SelfTest { trials })
}
