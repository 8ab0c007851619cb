//! Says how the address of an instruction moves, from what the recording stores or else from the code.

use crate::disasm::Function;
use crate::disasm::walk::{Walker, Walks};
use crate::program::{Location, Program, Symbolizer};

/// Analysing a function takes a while, so the last one is kept. Ask about instructions in the order of their addresses.
pub struct WalkFinder<'a> {
    program: &'a Symbolizer<'a>,
    /// The start of the function's code in our own memory and in the process.
    last: Option<((usize, u64), Option<Walker>)>,
}

impl Symbolizer<'_> {
    pub fn walk_finder(&self) -> WalkFinder<'_> {
        WalkFinder { program: self, last: None }
    }
}

impl WalkFinder<'_> {
    /// Any address within the instruction will do. `None` if its code is not at hand or cannot be analysed.
    pub fn find(&mut self, at: Location) -> Option<Walks> {
        if let Some(stored) = self.program.stored().and_then(|stored| stored.walks(at)) {
            return Some(stored.clone());
        }
        let recording = self.program.recording;
        let arch = recording.setting.arch?;
        let Ok(code) = self.program.code(at) else {
            let (_, copy) = recording.copies.around(at.process.pid, at.address, at.time)?;
            let excerpt = Function::decode_excerpt(arch, copy.start, &copy.bytes, at.address)?;
            return Walker::around(excerpt, at.address)?.walks(at.address);
        };
        let identity = (code.bytes.as_ptr().addr(), code.start);
        if let Some((_, walker)) = self.last.as_ref().filter(|(last, _)| *last == identity)
            && let walks @ Some(_) = walker.as_ref()?.walks(at.address)
        {
            return walks;
        }
        let walker = Walker::around(Function::decode(arch, code.start, code.bytes), at.address);
        self.last.insert((identity, walker)).1.as_ref()?.walks(at.address)
    }
}
