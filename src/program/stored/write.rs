//! Looks up the chosen instructions and variables, and builds the stored section from the answers.

use foldhash::HashSet;

use super::convert::TableWriter;
use super::format::{self, Source};
use crate::program::{Instruction, Location, Program, Symbolizer};
use crate::recording::is_kernel_address;
use crate::sorting::{OrderBy, SortedMap};

/// How many of the busiest instructions are stored with the motion of their addresses. `mem` asks about far fewer.
const MAX_WALKS: usize = 1536;

/// What to store. Both lists have the busiest first.
pub struct Selection<'a> {
    pub instructions: &'a [Location],
    pub most_instructions: usize,
    pub data: &'a [Location],
    pub most_variables: usize,
    /// Zero for a recording that needs no code.
    pub most_code_bytes: usize,
    /// The lists have everything that was sampled.
    pub is_complete: bool,
}

/// An image while it is being filled. Each list is keyed by start, so that nothing is stored twice.
#[derive(Default)]
struct Draft {
    has_debug_info: Option<bool>,
    had_problems: bool,
    segments: Vec<format::Segment>,
    symbols: SortedMap<u64, format::Symbol>,
    functions: SortedMap<u64, format::Function>,
    instructions: SortedMap<u64, format::Instruction>,
    variables: SortedMap<u64, format::Variable>,
}

struct Writer<'a> {
    program: &'a Symbolizer<'a>,
    tables: TableWriter,
    drafts: SortedMap<Source, Draft>,
}

pub fn section(program: &Symbolizer<'_>, selection: &Selection<'_>) -> format::Section {
    let mut writer = Writer { program, tables: TableWriter::default(), drafts: SortedMap::new() };
    let has_all_code = selection.most_code_bytes == 0 || writer.add_code(selection);

    // Working out an instruction's object analyses its whole function, and only the last analysis is kept. Going in
    // order of address analyses each function once.
    let mut instructions: Vec<Location> =
        selection.instructions.iter().take(selection.most_instructions).copied().collect();
    instructions.order_by_cached_key(|&at| writer.position(at));
    instructions.into_iter().for_each(|at| writer.add_instruction(at));
    writer.add_walks(
        &selection.instructions[..selection.instructions.len().min(selection.most_instructions).min(MAX_WALKS)],
    );
    selection.data.iter().take(selection.most_variables).for_each(|&at| writer.add_variable(at));

    let is_complete = selection.is_complete
        && has_all_code
        && selection.instructions.len() <= selection.most_instructions
        && selection.data.len() <= selection.most_variables;
    writer.finish(is_complete)
}

impl Writer<'_> {
    /// The image that holds a location, and the location's address in it.
    fn position(&self, at: Location) -> Option<(Source, u64)> {
        let program = self.program;
        if is_kernel_address(at.address) {
            return program.kernel.symbol(at).is_ok().then_some((Source::Kernel, at.address));
        } else if let Ok((file, loaded)) = program.files.locate(at) {
            return Some((Source::of_file(program.recording.tasks.file(file)), loaded.address.0));
        }
        let generated = program.mapping(at).filter(|mapping| !mapping.has_file && program.symbol(at).is_ok())?;
        Some((Source::of_generated(at.process, generated), at.address))
    }

    /// Stores the functions of all the instructions, not only of those that get names, since a sample whose code is
    /// missing gives no address and could change a verdict. Returns whether all fitted.
    fn add_code(&mut self, selection: &Selection<'_>) -> bool {
        let (mut room, mut all_fit, mut seen) = (selection.most_code_bytes, true, HashSet::default());
        for &at in selection.instructions {
            let Some(code) = self.program.code(at).ok().filter(|code| seen.insert(code.bytes.as_ptr())) else {
                continue;
            };
            let Some((source, start)) = self.position(Location { address: code.start, ..at }) else { continue };
            let Some(left) = room.checked_sub(code.bytes.len()) else {
                all_fit = false;
                continue;
            };
            room = left;
            let function = format::Function { start, code: code.bytes.to_vec() };
            self.drafts.entry(source).or_default().functions.insert(start, function);
        }
        all_fit
    }

    /// Stores the symbol around a location. Returns the location's image, and the amount to take off an address in the
    /// process to get the one in the image.
    fn add_symbol(&mut self, at: Location) -> Option<(Source, u64)> {
        let (source, address) = self.position(at)?;
        let (draft, bias) = (self.drafts.entry(source.clone()).or_default(), at.address.wrapping_sub(address));
        draft.has_debug_info = draft.has_debug_info.or_else(|| self.program.has_debug_info(at).ok());
        if let Ok(symbol) = self.program.symbol(at) {
            let start = symbol.start.wrapping_sub(bias);
            draft
                .symbols
                .insert(start, format::Symbol { start, size: symbol.size, name: self.tables.text(&symbol.name) });
        }
        Some((source, bias))
    }

    fn add_instruction(&mut self, at: Location) {
        let Some((source, bias)) = self.add_symbol(at) else { return };
        let Self { program, tables, drafts } = self;
        if drafts.get(&source).is_some_and(|draft| draft.instructions.contains_key(&at.address.wrapping_sub(bias))) {
            return;
        }
        let decoded = program.instruction(at).ok();
        let frames = program.frames(at).unwrap_or_default();
        if decoded.is_none() && frames.is_empty() {
            return;
        }
        let start = decoded.map_or(at.address, |decoded| decoded.start).wrapping_sub(bias);
        drafts.entry(source).or_default().instructions.entry(start).or_insert_with(|| format::Instruction {
            start,
            length: decoded.map(|decoded| decoded.length),
            operand: decoded.and_then(|decoded| decoded.operand).map(Into::into),
            frames: frames.iter().map(|frame| tables.frame(frame)).collect(),
            language: program.language(at).ok().map(Into::into),
            object: program.object(at).ok().map(|object| tables.object(&object)),
            walks: None,
        });
    }

    /// The instructions must have been added. This adds the branches that close their loops, which findings name.
    fn add_walks(&mut self, instructions: &[Location]) {
        let (mut finder, mut instructions) = (self.program.walk_finder(), instructions.to_vec());
        instructions.order_by_cached_key(|&at| self.position(at));
        for at in instructions {
            let Some((Instruction { start, operand, .. }, (source, address))) =
                self.program.instruction(at).ok().zip(self.position(at))
            else {
                continue;
            };
            // Only an access or a call has any, and a call is asked about by its last byte.
            let Some(walks) = (operand.is_some() || start != at.address).then(|| finder.find(at)).flatten() else {
                continue;
            };
            for within in
                walks.access.iter().chain(walks.arguments.iter().map(|(_, walk)| walk)).filter_map(|walk| walk.within)
            {
                self.add_instruction(Location { address: start.wrapping_add_signed(within.latch.into()), ..at });
            }
            let draft = self.drafts.entry(source).or_default();
            if let Some(stored) = draft.instructions.get_mut(&address.wrapping_sub(at.address - start)) {
                stored.walks = Some(walks);
            }
        }
    }

    fn add_variable(&mut self, at: Location) {
        let Some((source, bias)) = self.add_symbol(at) else { return };
        let Ok(variable) = self.program.variable(at) else { return };
        let start = variable.start.wrapping_sub(bias);
        let variables = &mut self.drafts.entry(source).or_default().variables;
        variables.entry(start).or_insert_with(|| self.tables.variable(&variable, start));
        // perf's tables name a cache line after the symbol at its first byte, which need not have been sampled.
        let line_size = self.program.recording.setting.line_size;
        self.add_symbol(Location { address: variable.start & !(line_size - 1), ..at });
    }

    fn finish(mut self, is_complete: bool) -> format::Section {
        // A binary in which nothing was sampled is listed too if it lies next to sampled memory. Its segments show that
        // this memory is not its `.bss`.
        for (file, binary) in self.program.files.opened().filter_map(|(file, opened)| Some((file, opened.ok()?))) {
            let draft = self.drafts.entry(Source::of_file(self.program.recording.tasks.file(file))).or_default();
            draft.segments = binary.segments().list.iter().map(|&segment| segment.into()).collect();
            draft.had_problems |= !binary.problems().is_empty();
        }
        let image = |(source, draft): (Source, Draft)| format::Image {
            source,
            has_debug_info: draft.has_debug_info,
            had_problems: draft.had_problems,
            segments: draft.segments,
            symbols: draft.symbols.into_values().collect(),
            functions: draft.functions.into_values().collect(),
            instructions: draft.instructions.into_values().collect(),
            variables: draft.variables.into_values().collect(),
        };
        self.tables.into_section(self.drafts.into_iter().map(image).collect(), is_complete)
    }
}
