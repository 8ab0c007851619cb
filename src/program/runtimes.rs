//! Says which instructions run on behalf of a JavaScript, Python or .NET program.
//!
//! It goes by the paths of the files that a process has mapped, so it needs neither those files nor stored names.

use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;

use crate::recording::{Mapping, ProcessId, Tasks};
use crate::symbols::Runtime;

pub struct Runtimes<'a> {
    tasks: &'a Tasks,
    by_process: Mutex<HashMap<ProcessId, Option<Runtime>>>,
}

impl<'a> Runtimes<'a> {
    pub fn new(tasks: &'a Tasks) -> Self {
        Self { tasks, by_process: Mutex::default() }
    }

    /// The runtime of a process, if a mapping of code holds its own code, an installed module, or generated code.
    pub fn owner(&self, process: ProcessId, code: &Mapping) -> Option<Runtime> {
        let find = || self.tasks.code_files(process).find_map(|file| Runtime::of_binary(&file.path));
        let runtime =
            *self.by_process.lock().unwrap_or_else(PoisonError::into_inner).entry(process).or_insert_with(find);
        runtime.filter(|runtime| !code.has_file || runtime.owns(&self.tasks.file(code.file).path))
    }
}
