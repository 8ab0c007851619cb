//! Notices that CPUs have come or gone. A CPU's counters stop for good when it goes offline, even for a moment.

use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};

use crate::collect::counters::StatError;
use crate::collect::refusal::with_room;
use crate::event::Encoding;
use crate::machine::{CpuSet, Machine};
use crate::sys::{Counter, OpenOptions, Owner};

pub struct CpuWatch {
    online: CpuSet,
    /// For each counted CPU, a dummy event and its enabled time when last read. The time stops when the CPU goes
    /// offline. A cgroup's events cannot show this, since their time also stops while the cgroup runs elsewhere.
    clocks: Vec<(Counter, Option<u64>)>,
}

fn open_clock(cpu: u32) -> Option<Counter> {
    let dummy = Encoding::new(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into()).user_only();
    let clock = with_room(|| Counter::open(&dummy, OpenOptions::default(), Owner::Everyone, Some(cpu), None)).ok()?;
    clock.set_enabled(true).ok().map(|()| clock)
}

impl CpuWatch {
    /// Opens a clock on each CPU. Failures are ignored here, since the real events then fail too and say why.
    pub fn new(machine: &Machine, wanted: Option<&CpuSet>) -> Result<Self, StatError> {
        let online = machine.online()?.clone();
        let counted = online.iter().filter(|&cpu| wanted.is_none_or(|wanted| wanted.contains(cpu)));
        Ok(Self { clocks: counted.filter_map(open_clock).map(|clock| (clock, None)).collect(), online })
    }

    /// Whether the CPUs have changed. If one went offline and came back since the last call, the next call notices it.
    pub fn has_changed(&mut self, machine: &Machine) -> bool {
        let (online, mut scratch) = (machine.online_now(), Vec::new());
        let has_stopped = |(clock, last): &mut (Counter, Option<u64>)| {
            let enabled = clock.read(3, &mut scratch).ok().and_then(|mut words| words.nth(1));
            enabled.is_some() && std::mem::replace(last, enabled) == enabled
        };
        !online.is_empty() && (online != self.online || self.clocks.iter_mut().any(has_stopped))
    }
}
