//! Finds out what can be opened here, by opening it and closing it again.

use std::cell::OnceCell;

use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};

use crate::collect::refusal::{Attempt, Reach, explain};
use crate::event::catalog::{Category, Listed};
use crate::event::{Encoding, Event, Resolver, missing_pmu_advice};
use crate::machine::{Pmu, PmuKind};
use crate::report::list::Obstacle;
use crate::sys::{Counter, OpenOptions, Owner};

/// Tries events out. Each error that it returns is a sentence that gives the reason and the fix.
pub struct Prober<'a> {
    resolver: &'a Resolver<'a>,
    user_space: OnceCell<Result<(), String>>,
    kernel: OnceCell<Result<(), String>>,
    whole_cpus: OnceCell<Result<(), String>>,
}

impl<'a> Prober<'a> {
    pub fn new(resolver: &'a Resolver<'a>) -> Self {
        Self { resolver, user_space: OnceCell::new(), kernel: OnceCell::new(), whole_cpus: OnceCell::new() }
    }

    fn open(&self, encoding: &Encoding, pmu: &Pmu, reach: Reach, sample_period: u64) -> Result<(), String> {
        let (owner, cpu) =
            if let Reach::Cpu(cpu) = reach { (Owner::Everyone, Some(cpu)) } else { (Owner::Thread(0), None) };
        let opened = Counter::open(encoding, OpenOptions { sample_period, ..OpenOptions::default() }, owner, cpu, None);
        opened.map(drop).map_err(|error| {
            explain(&error, &Attempt { encoding, pmu, reach }, self.resolver.machine, self.resolver.tables)
        })
    }

    /// Tries the first event that `text` gives. A period of 0 counts, and any other samples.
    pub fn event(&self, text: &str, reach: Reach, sample_period: u64) -> Result<(), String> {
        let groups = self.resolver.resolve_list(text).map_err(|error| error.to_string())?;
        let event = &groups[0].events[0];
        self.open(&event.encoding, &event.pmu, reach, sample_period)
    }

    /// Whether the driver rejects the event itself, rather than this user or this moment.
    pub fn is_unknown_to_driver(&self, event: &Event, cpu: u32) -> bool {
        let opened = Counter::open(&event.encoding, OpenOptions::default(), Owner::Everyone, Some(cpu), None);
        opened.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOENT | libc::EOPNOTSUPP)))
    }

    fn dummy(&self, user_only: bool, reach: Reach) -> Result<(), String> {
        let (dummy, pmu) = (
            Encoding::new(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into()),
            self.resolver.machine.kernel_pmu("software"),
        );
        self.open(&if user_only { dummy.user_only() } else { dummy }, &pmu, reach, 0)
    }

    pub fn user_space(&self) -> &Result<(), String> {
        self.user_space.get_or_init(|| self.dummy(true, Reach::OwnTask))
    }

    pub fn kernel(&self) -> &Result<(), String> {
        self.kernel.get_or_init(|| self.dummy(false, Reach::OwnTask))
    }

    pub fn whole_cpus(&self) -> &Result<(), String> {
        let cpu = || self.resolver.machine.online().ok().and_then(|online| online.first()).unwrap_or(0);
        self.whole_cpus.get_or_init(|| self.dummy(false, Reach::Cpu(cpu())))
    }

    /// Says why a listed event cannot be counted, if it cannot. A generic event is really opened, since each CPU has
    /// its own subset of them. For any other, it is enough that its PMU is present and permitted.
    pub fn obstacle(&self, event: &Listed) -> Option<Obstacle> {
        let obstacle = |brief, reason: &str| Some(Obstacle { brief, reason: reason.into() });
        let Some(pmu) = &event.pmu else {
            let advice = missing_pmu_advice(self.resolver.machine, &event.unit).unwrap_or_default();
            return obstacle("no PMU", format!("There is no {} PMU. {advice}", event.unit).trim_end());
        };
        let permission = match pmu.kind {
            _ if pmu.name == "tool" => return None,
            PmuKind::Uncore(_) => self.whole_cpus(),
            _ if pmu.is_core() || pmu.name == "software" => self.user_space(),
            _ => self.kernel(),
        };
        if let Err(reason) = permission {
            return obstacle("not permitted", reason);
        }
        let generic = matches!(event.category, Category::Hardware | Category::Cache);
        let reason =
            generic.then(|| self.event(&format!("{}/{}/u", pmu.name, event.name), Reach::OwnTask, 0))?.err()?;
        obstacle("not on this CPU", &reason)
    }
}
