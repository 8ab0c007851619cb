//! Names generated code from the `/tmp/perf-PID.map` files that JIT compilers write. They hold nothing but symbols.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

use super::{Location, Lookup, Program, Reason, Symbol};
use crate::recording::{Tasks, is_kernel_address};
use crate::symbols::{JitMap, Search, Unusable};

pub struct JitMaps<'a> {
    tasks: &'a Tasks,
    search: Search,
    by_pid: Mutex<HashMap<u32, Result<JitMap, Unusable>>>,
}

impl<'a> JitMaps<'a> {
    pub fn new(tasks: &'a Tasks, search: Search) -> Self {
        Self { tasks, search, by_pid: Mutex::default() }
    }
}

impl Program for JitMaps<'_> {
    fn symbol(&self, Location { process, address, time }: Location) -> Lookup<Symbol> {
        let mapping = self.tasks.mapping(process, address, time).filter(|_| !is_kernel_address(address));
        mapping.filter(|mapping| mapping.is_executable && !mapping.has_file).ok_or(Reason::NotCovered)?;
        let mut maps = self.by_pid.lock().unwrap_or_else(PoisonError::into_inner);
        let map = maps.entry(process.pid).or_insert_with(|| JitMap::open(&self.search, process.pid));
        let map = map.as_ref().map_err(|problem| Reason::Unusable(problem.clone()))?;
        let symbol = map.symbol_at(address).ok_or(Reason::NoSymbol)?;
        Ok(Symbol { name: symbol.name, start: symbol.start.0, size: symbol.size })
    }
}
