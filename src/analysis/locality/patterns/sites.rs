//! Groups a program's samples by instruction, and finds out from the code how each instruction's address moves.
//!
//! A small function that is handed a pointer has no loop of its own. Its motion is then that of the argument in the
//! caller's loop, which is why the samples of one instruction are kept apart by their caller. They are also kept apart
//! by the global variable that they fall in, since one function may be called on several.

use foldhash::HashMap;

use super::Context;
use super::naming::{self, Element};
use super::survey::{Kept, Role};
use crate::accesses::Callers;
use crate::disasm::walk::{LoopPlace, Motion, Restart, Scan, Walk, Walks};
use crate::program::{Location, Program, Symbolizer};
use crate::recording::{FileId, ProcessId, is_kernel_address};
use crate::sorting::{OrderBy, SortedMap};
use crate::symbols::Field;

/// Looking up names is slow, so only this many sites of a whole run are examined.
const MAX_SITES: usize = 2048;
/// Of those, this many have their code analysed.
const MAX_WALKS: usize = 384;
/// Even a brief program among many gets this many.
const FEWEST_SITES: usize = 24;

/// A place in the code, which is the same in every process of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    /// `None` for code that has no file. The offset is then its address.
    pub file: Option<FileId>,
    pub offset: u64,
}

impl Position {
    pub fn of(symbolizer: &Symbolizer, code: Location) -> Self {
        let mapping = symbolizer.mapping(code).filter(|mapping| mapping.has_file && !is_kernel_address(code.address));
        let offset = mapping.map_or(code.address, |mapping| mapping.file_offset(code.address));
        Self { file: mapping.map(|mapping| mapping.file), offset }
    }

    fn moved(self, distance: i32) -> Self {
        Self { offset: self.offset.wrapping_add_signed(distance.into()), ..self }
    }
}

/// The loop that moves a site's address. It may be in a caller.
#[derive(Clone, Copy, Debug)]
pub struct Loop {
    pub header: Position,
    /// These three are addresses in the site's process.
    pub latch: u64,
    pub start: u64,
    pub end: u64,
}

pub struct Site<'a> {
    /// The instruction, in the process of the first sample.
    pub code: Location,
    pub position: Position,
    pub callers: Callers,
    /// In order of time. They include witnesses, which weigh nothing.
    pub samples: Vec<&'a Kept>,
    pub weight: u64,
    /// The global variable that its addresses are in, by the position of its start.
    pub global: Option<u64>,
    /// `None` if the code was not analysed.
    pub walk: Option<Walk>,
    /// The first instruction of its visit. Sites that share it touch the same element.
    pub visit: Position,
    pub within: Option<Loop>,
    /// What it touches, if the debug information says.
    pub field: Option<Field>,
    pub element: Option<Element>,
}

impl Site<'_> {
    pub fn motion(&self) -> Option<&Motion> {
        self.walk.as_ref().map(|walk| &walk.motion)
    }

    pub fn waits(&self) -> u64 {
        self.samples.iter().filter(|kept| kept.role == Role::Waited).count() as u64
    }

    /// One of the addresses that it touched.
    pub fn data(&self) -> Option<Location> {
        self.samples.iter().find_map(|kept| Some(Location { address: kept.address?, ..kept.code }))
    }

    /// The calls that led to it, innermost first.
    pub fn calls(&self) -> impl Iterator<Item = Location> {
        self.callers.iter().map_while(|address| Some(Location { address: address.checked_sub(1)?, ..self.code }))
    }
}

/// Finds the global variable at an address, and remembers the answer for all of its bytes.
struct Globals<'a> {
    symbolizer: &'a Symbolizer<'a>,
    /// By process and start, the end and a number that is the same in every process.
    known: SortedMap<(ProcessId, u64), (u64, Option<u64>)>,
}

impl Globals<'_> {
    fn around(&mut self, at: Location) -> Option<u64> {
        if let Some((&(process, _), &(end, global))) = self.known.at_or_before(&(at.process, at.address))
            && process == at.process
            && at.address < end
        {
            return global;
        }
        let in_image = |address| self.symbolizer.binary(Location { address, ..at }).is_ok();
        let (range, global) = match self.symbolizer.mapping(at) {
            _ if is_kernel_address(at.address) => return None,
            Some(mapping) if !in_image(at.address) && !in_image(mapping.start) => (mapping.start..mapping.end, None),
            _ => {
                let variable = self.symbolizer.variable(at).ok()?;
                // An image is loaded at a multiple of the page size, so this tells its variables apart well enough.
                let number = variable.size << 12 | variable.start & 0xfff;
                let name = variable.symbol.iter().flat_map(|(name, _)| name.bytes());
                let number = name.fold(number, |number, byte| number.wrapping_mul(31).wrapping_add(byte.into()));
                (variable.start..variable.start.saturating_add(variable.size), Some(number))
            }
        };
        self.known.insert((at.process, range.start), (range.end, global));
        global
    }
}

/// Returns a program's sites, the heaviest first. `share` is the program's part of the run, from 0 to 1.
pub fn sites<'a>(context: Context<'a>, share: f64) -> Vec<Site<'a>> {
    let symbolizer = context.symbolizer;
    let mut globals = Globals { symbolizer, known: SortedMap::new() };
    let mut positions: HashMap<(ProcessId, u64), Position> = HashMap::default();
    let (mut numbers, mut last_global, mut sites) = (HashMap::default(), HashMap::default(), Vec::<Site>::new());
    for kept in context.run.kept.iter().filter(|kept| matches!(kept.role, Role::Waited | Role::Witness)) {
        let mut position_of = |address| {
            let at = Location { address, ..kept.code };
            *positions.entry((at.process, address)).or_insert_with(|| Position::of(symbolizer, at))
        };
        let (position, caller) = (position_of(kept.code.address), position_of(kept.callers[0]));
        // A sample that has lost its address goes with the last one that had it.
        let global = last_global.entry(position).or_default();
        if let Some(address) = kept.address {
            *global = globals.around(Location { address, ..kept.code });
        }
        let number = *numbers.entry((position, caller, *global)).or_insert(sites.len());
        if number == sites.len() {
            let Kept { code, callers, .. } = *kept;
            let (samples, global) = (Vec::new(), *global);
            sites.push(Site {
                code,
                position,
                callers,
                samples,
                weight: 0,
                global,
                walk: None,
                visit: position,
                within: None,
                field: None,
                element: None,
            });
        }
        sites[number].samples.push(kept);
        sites[number].weight += u64::from(kept.weight);
    }
    let own_part = |most: usize| FEWEST_SITES.max((most as f64 * share) as usize);
    sites.order_by_number(|site| u64::MAX - site.weight);
    sites.truncate(own_part(MAX_SITES));

    // Both an instruction's type and its walk take an analysis of its function, and only the last of those is kept.
    let mut by_address: Vec<(usize, &mut Site)> = sites.iter_mut().enumerate().collect();
    by_address.order_by_number(|(_, site)| site.code.address);
    for (_, site) in &mut by_address {
        (site.field, site.element) = (naming::field(symbolizer, site, 0, None), Element::of(symbolizer, site));
    }
    by_address.retain(|(rank, _)| *rank < own_part(MAX_WALKS));
    let (mut finder, mut of_calls) = (symbolizer.walk_finder(), HashMap::default());
    for (_, site) in &mut by_address {
        let walk = finder.find(site.code).and_then(|walks| walks.access);
        site.adopt(walk, site.code.address, site.position);
    }
    for (_, site) in by_address {
        for call in Vec::from_iter(site.calls()) {
            let Some(inner) = site.walk.as_ref().filter(|walk| matches!(walk.motion, Motion::Passed { .. })) else {
                break;
            };
            let position = Position::of(symbolizer, call);
            let Some(caller) = of_calls.entry(position).or_insert_with(|| finder.find(call)) else { break };
            let is_recursive = site.calls().filter(|other| other.address == call.address).count() > 1;
            let ((walk, shares_visit), own_visit) = (through_call(inner, caller, is_recursive), site.visit);
            let start = symbolizer.instruction(call).map_or(call.address, |instruction| instruction.start);
            site.adopt(Some(walk), start, position.moved(start.wrapping_sub(call.address) as i32));
            if !shares_visit {
                site.visit = own_visit;
            }
        }
    }
    sites
}

impl Site<'_> {
    /// The walk's places count from the instruction at `address` and `position`.
    fn adopt(&mut self, walk: Option<Walk>, address: u64, position: Position) {
        let Some(walk) = walk else { return };
        let at = |distance: i32| address.wrapping_add_signed(distance.into());
        self.within = walk.within.map(|LoopPlace { header, latch, start, end }| Loop {
            header: position.moved(header),
            latch: at(latch),
            start: at(start),
            end: at(end),
        });
        self.visit = position.moved(walk.first);
        self.walk = Some(walk);
    }
}

/// Combines how an address depends on a function's arguments with how the caller moves those. Also says whether the
/// access is part of a visit of the caller's.
fn through_call(inner: &Walk, caller: &Walks, is_recursive: bool) -> (Walk, bool) {
    let Motion::Passed { factors, through, is_loaded } = &inner.motion else { return (inner.clone(), false) };
    let factor_of = |register: u8| factors.iter().find(|(own, _)| *own == register).map(|&(_, factor)| factor);
    let is_behind = |register: u8| through.checked_shr(register.into()).is_some_and(|bits| bits & 1 == 1);
    let moving = caller.arguments.iter().filter(|(register, _)| factor_of(*register).is_some() || is_behind(*register));
    // What the caller's own loop moves counts before what it merely hands on, such as the start of an array.
    let Some((register, outer)) = moving.min_by_key(|(_, walk)| matches!(walk.motion, Motion::Passed { .. })) else {
        return (Walk { motion: Motion::Fixed, ..inner.clone() }, false);
    };
    let factor = factor_of(*register).filter(|_| !is_behind(*register));
    let motion = match (&outer.motion, factor) {
        (Motion::Passed { is_loaded: true, .. } | Motion::Loaded, Some(1)) if is_recursive => {
            Motion::Chase { starts_in_table: false }
        }
        (Motion::Scan(scan), Some(factor)) => Motion::Scan(Scan {
            step: scan.step.map(|step| step.wrapping_mul(factor)),
            restart: if factor == 1 { scan.restart } else { Restart::Unknown },
            ..*scan
        }),
        (Motion::Passed { factors, through, is_loaded }, Some(factor)) => Motion::Passed {
            factors: factors.iter().map(|&(register, own)| (register, own.wrapping_mul(factor))).collect(),
            through: *through,
            is_loaded: *is_loaded,
        },
        (Motion::Passed { factors, through, .. }, None) => Motion::Passed {
            factors: Vec::new(),
            through: factors.iter().fold(*through, |bits, (register, _)| bits | 1u32.wrapping_shl((*register).into())),
            is_loaded: *is_loaded,
        },
        (motion @ Motion::Chase { .. }, Some(_)) | (motion, Some(1)) => motion.clone(),
        (_, None) if *is_loaded => Motion::Loaded,
        _ => Motion::Irregular,
    };
    let mut walk = Walk { motion, within: outer.within, first: outer.first, ..inner.clone() };
    walk.is_prefetched |= outer.is_prefetched;
    if factor == Some(1) {
        // The callee's visit lies where the pointer is in the caller's, and both belong to one element.
        let shift = outer.offset.wrapping_add(inner.from_base).wrapping_sub(inner.offset);
        walk.spans.iter_mut().for_each(|span| span.offset = span.offset.wrapping_add(shift));
        walk.spans.extend(&outer.spans);
        walk.offset = inner.offset.wrapping_add(shift);
        walk.from_base = inner.from_base.wrapping_add(outer.from_base);
    }
    (walk, factor == Some(1))
}
