//! Names generated code from the `/tmp/perf-PID.map` files that JIT compilers write.
//!
//! They hold nothing but symbols, though Node and Python put the source file into a symbol's name.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

use super::{Location, Lookup, Program, Reason, Symbol};
use crate::recording::{Tasks, is_kernel_address};
use crate::symbols::{Frame, JitMap, Search, Unusable, frame_of_name};

pub struct JitMaps<'a> {
    tasks: &'a Tasks,
    search: Search,
    by_pid: Mutex<HashMap<u32, Result<JitMap, Unusable>>>,
}

impl<'a> JitMaps<'a> {
    pub fn new(tasks: &'a Tasks, search: Search) -> Self {
        Self { tasks, search, by_pid: Mutex::default() }
    }

    fn in_map<T>(&self, pid: u32, lookup: impl FnOnce(&JitMap) -> T) -> Lookup<T> {
        let mut maps = self.by_pid.lock().unwrap_or_else(PoisonError::into_inner);
        let map = maps.entry(pid).or_insert_with(|| JitMap::open(&self.search, pid));
        map.as_ref().map(lookup).map_err(|problem| Reason::Unusable(problem.clone()))
    }

    pub fn has_map(&self, pid: u32) -> bool {
        self.in_map(pid, |_| ()).is_ok()
    }
}

impl Program for JitMaps<'_> {
    fn symbol(&self, Location { process, address, time }: Location) -> Lookup<Symbol> {
        let mapping = self.tasks.mapping(process, address, time).filter(|_| !is_kernel_address(address));
        mapping.filter(|mapping| mapping.is_executable && !mapping.has_file).ok_or(Reason::NotCovered)?;
        let symbol = self.in_map(process.pid, |map| map.symbol_at(address))?.ok_or(Reason::NoSymbol)?;
        Ok(Symbol { name: symbol.name, start: symbol.start.0, size: symbol.size })
    }

    fn frames(&self, at: Location) -> Lookup<Vec<Frame>> {
        Ok(vec![frame_of_name(&self.symbol(at)?.name).ok_or(Reason::NoDebugInfo)?])
    }
}
