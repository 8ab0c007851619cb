//! Names the code that pays for sharing when no cache line explains it.
//!
//! The command is sampled by the timer twice more, on all CPUs and on one. Both runs do the same work, so the time that
//! a source line has in the first and lacks in the second is the time that it waited for other cores. This needs no
//! data address, so it also works where the analysis of cache lines is blind.

use std::time::Duration;

use foldhash::HashMap;

use super::Experiment;
use crate::accesses::{Callers, Stream};
use crate::analysis::source_line;
use crate::collect::sampling::{self, Choice, Request};
use crate::collect::workload::ProcessTree;
use crate::commands::unheard::Unheard;
use crate::event::Resolver;
use crate::perfdata::PerfDataError;
use crate::program::{Location, Program, Symbolizer};
use crate::recording::Recording;
use crate::report::sharing_cost::PayingCode;
use crate::sorting::{OrderBy, SortedMap};
use crate::symbols::Search;

/// Code that pays less than this percentage of the time is not named.
const LEAST_PERCENT: f64 = 2.0;
const MOST_NAMED: usize = 8;
/// An instruction with less than this share of the time is not looked up, because reading debug information is slow.
const LEAST_SHARE: f64 = 1e-4;

/// What is the same about a piece of code in two runs, whose addresses differ: its function and its source line.
type Key = (Option<String>, Option<String>);

/// The code of one run. Each `percent` is still in nanoseconds.
#[derive(Default)]
struct Profile {
    code: SortedMap<Key, PayingCode>,
    nanoseconds: f64,
}

/// Describes an instruction by the nearest frame that is not a library's.
fn described(symbolizer: &Symbolizer, at: Location, callers: &Callers) -> PayingCode {
    let own_frames = symbolizer.frames(at).unwrap_or_default();
    // The byte before a return address is part of the call.
    let calls = callers.iter().filter_map(|address| Some(Location { address: address.checked_sub(1)?, ..at }));
    let outer = calls.filter(|_| !own_frames.is_empty()).flat_map(|call| symbolizer.frames(call).unwrap_or_default());
    let frame = own_frames.iter().cloned().chain(outer).find(|frame| !frame.is_library);
    let frame = frame.or(own_frames.last().cloned()).unwrap_or_default();
    let code = match symbolizer.mapping(at).filter(|mapping| mapping.has_file) {
        Some(mapping) => format!("{}+{:#x}", symbolizer.file_name(mapping.file), mapping.file_offset(at.address)),
        None => "generated code".to_owned(),
    };
    PayingCode {
        source: source_line(&frame),
        source_path: frame.file.filter(|_| frame.line.is_some()),
        function: frame.function.or_else(|| Some(symbolizer.symbol(at).ok()?.name)),
        code,
        percent: 0.0,
    }
}

fn profile(symbolizer: &Symbolizer) -> Result<Profile, PerfDataError> {
    let tasks = &symbolizer.recording.tasks;
    let mut instructions = HashMap::<_, (u64, u64)>::default();
    Stream::new(symbolizer.recording, symbolizer).try_for_each(|sampled| {
        let sample = sampled.sample;
        // The timer stops a thread just after the access that it was waiting for.
        let address = sampled.main_access().map_or(sample.ip, |access| access.instruction);
        let key = (tasks.process(sample.pid, sample.time).0, address, sampled.callers());
        instructions.entry(key).or_insert((0, sample.time)).0 += sample.period;
        Ok::<_, PerfDataError>(())
    })?;
    let nanoseconds = instructions.values().map(|(period, _)| *period as f64).sum();
    let mut profile = Profile { nanoseconds, ..Profile::default() };
    let by_time: SortedMap<_, _> =
        instructions.into_iter().map(|(key, (period, time))| ((period, key), time)).collect();
    for ((period, (process, address, callers)), time) in Vec::from_iter(by_time).into_iter().rev() {
        if period as f64 >= LEAST_SHARE * nanoseconds {
            let code = described(symbolizer, Location { process, address, time }, &callers);
            let key = (code.function.clone().or_else(|| Some(code.code.clone())), code.source.clone());
            profile.code.entry(key).or_insert(code).percent += period as f64;
        }
    }
    Ok(profile)
}

fn sampled(experiment: &Experiment, cpu: Option<u32>, search: &Search) -> Result<Profile, String> {
    let Experiment { machine, tables, first, .. } = experiment;
    let launch = first.launch(cpu).map_err(|error| error.to_string())?;
    let request = Request { launch, ..Request::for_sharing(Choice::Timer, first.command.clone()) };
    let tree = ProcessTree::follow();
    let outcome = sampling::record(&Resolver::new(machine, tables, None), &request, &mut Unheard);
    tree.end(Duration::ZERO);
    let outcome = outcome.map_err(|error| error.to_string())?;
    let file = outcome.file.filter(|_| outcome.status == 0).ok_or("a sampled repeat did not run to its end.")?;
    let read = Recording::open(file, None).and_then(|recording| {
        let binaries = outcome.capture.binaries_of(&recording.tasks);
        profile(&Symbolizer::new(&recording, search.clone()).with_open_binaries(binaries))
    });
    read.map_err(|error| format!("the recording {error}"))
}

fn vanished(all: Profile, one: &Profile) -> Vec<PayingCode> {
    let lost = |(key, code): (Key, PayingCode)| {
        let kept = one.code.get(&key).map_or(0.0, |code| code.percent);
        PayingCode { percent: 100.0 * (code.percent - kept) / all.nanoseconds, ..code }
    };
    let mut paying: Vec<_> = all.code.into_iter().map(lost).filter(|code| code.percent >= LEAST_PERCENT).collect();
    paying.order_by(|left, right| right.percent.total_cmp(&left.percent));
    paying.truncate(MOST_NAMED);
    paying
}

/// `cpu` is the one to pin the command to. The error completes a sentence.
pub fn find(experiment: &Experiment, cpu: u32, search: &Search) -> Result<Vec<PayingCode>, String> {
    Ok(vanished(sampled(experiment, None, search)?, &sampled(experiment, Some(cpu), search)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn made_up(times: &[(&str, f64)]) -> Profile {
        let entry = |&(name, percent): &(&str, f64)| {
            let function = Some(name.to_owned());
            let code = PayingCode { function, source: None, source_path: None, code: String::new(), percent };
            ((code.function.clone(), None), code)
        };
        Profile { code: times.iter().map(entry).collect(), nanoseconds: times.iter().map(|time| time.1).sum() }
    }

    #[test]
    fn code_is_named_for_the_time_that_it_loses_and_not_for_being_hot() {
        let all = made_up(&[("compute", 500.0), ("count", 100.0), ("publish", 390.0), ("rare", 10.0)]);
        let paying = vanished(all, &made_up(&[("compute", 495.0), ("publish", 40.0)]));
        let named: Vec<_> = paying.iter().map(|code| (code.function.as_deref().unwrap(), code.percent)).collect();
        assert_eq!(named, [("publish", 35.0), ("count", 10.0)]);
    }
}
