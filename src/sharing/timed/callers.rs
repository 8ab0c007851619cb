//! Gives each reported touch the callers of its first sample, so that a lock is named by who took it.

use foldhash::HashSet;

use super::FunctionAt;
use crate::access::Recording;
use crate::code::{Function, Interrupted, Registers, return_addresses};
use crate::perfdata::PerfDataError;
use crate::program::Location;
use crate::sharing::contended::Contended;

/// Each costs the decoding of several functions. The touches of the worst lines come first.
const MOST_TOUCHES: usize = 2000;

pub fn find(recording: &Recording, function_at: FunctionAt, lines: &mut [Contended]) -> Result<(), PerfDataError> {
    let mut touches: Vec<_> = lines.iter_mut().flat_map(|line| &mut line.touches).take(MOST_TOUCHES).collect();
    let wanted: HashSet<(u32, u64)> = touches.iter().map(|touch| (touch.tid, touch.data.time)).collect();
    let Some(arch) = recording.setting.arch.filter(|_| !wanted.is_empty()) else { return Ok(()) };
    let parts = recording.fold(foldhash::HashMap::default, |found, sample, _| {
        if let Some(mask) = recording.timer_registers(sample).filter(|_| wanted.contains(&(sample.tid, sample.time))) {
            let state =
                || (sample.ip, Registers::from_perf(arch, mask, sample.registers.iter()), sample.stack.to_vec());
            found.entry((sample.tid, sample.time)).or_insert_with(state);
        }
    })?;
    for touch in &mut touches {
        let Some((ip, registers, stack)) = parts.iter().find_map(|found| found.get(&(touch.tid, touch.data.time)))
        else {
            continue;
        };
        let data = touch.data;
        let decode = |address| {
            function_at(Location { address, ..data }).map(|code| Function::decode(arch, code.start, code.bytes))
        };
        let found = return_addresses(Interrupted { ip: *ip, registers, stack }, decode);
        touch.callers.iter_mut().zip(found).for_each(|(caller, address)| *caller = address);
    }
    Ok(())
}
