//! The samples of a recording, reduced to what the verdict needs: who was where, and which bytes they touched.

use foldhash::HashMap;

use crate::access::{Owner, Place, ProcessId};

/// No page is smaller.
const PAGE: u64 = 4096;

/// One sample.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    pub time: u64,
    /// A position in [`Trail::threads`].
    pub thread: u32,
    pub cpu: u32,
    /// In nanoseconds.
    pub period: u32,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its code is unknown, or does not decode.
    Undecoded,
    /// The thread was not waiting for memory that another could reach.
    NoAccess,
    AddressLost,
    Addressed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
}

/// One memory operand of one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub process: ProcessId,
    pub instruction: u64,
    pub size: u16,
    pub writes: bool,
    pub atomic: bool,
    pub is_on_stack: bool,
}

/// An access on the path through a sample. `Where` is `()` if its address was lost.
#[derive(Clone, Copy, Debug)]
pub struct Touch<Where = Place> {
    pub place: Where,
    /// A position in [`Trail::ticks`].
    pub tick: u32,
    /// A position in [`Trail::sites`], and in the top bit whether the access is blamed.
    site: u32,
}

impl<Where> Touch<Where> {
    const BLAMED: u32 = 1 << 31;

    pub fn new(place: Where, tick: u32, site: u32, is_blamed: bool) -> Self {
        Self { place, tick, site: site | if is_blamed { Self::BLAMED } else { 0 } }
    }

    pub fn site(&self) -> u32 {
        self.site & !Self::BLAMED
    }

    pub fn is_blamed(&self) -> bool {
        self.site & Self::BLAMED != 0
    }
}

/// A list in which equal values share a position.
#[derive(Debug)]
pub struct Numbered<T> {
    pub values: Vec<T>,
    positions: HashMap<T, u32>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), positions: HashMap::default() }
    }
}

impl<T: Copy + Eq + std::hash::Hash> Numbered<T> {
    pub fn number(&mut self, value: T) -> u32 {
        *self.positions.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

impl<T> std::ops::Index<u32> for Numbered<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        &self.values[number as usize]
    }
}

#[derive(Debug, Default)]
pub struct Trail {
    pub threads: Numbered<Thread>,
    pub sites: Numbered<Site>,
    pub ticks: Vec<Tick>,
    pub touches: Vec<Touch>,
    pub lost: Vec<Touch<()>>,
    /// Witnesses that come after a loop of unknown length.
    pub guesses: Vec<Touch>,
    /// Where a process has a page of shared memory.
    shared_pages: HashMap<(ProcessId, Place), u64>,
}

impl Trail {
    /// Joins parts that were gathered in any order. Afterwards ticks are by time, and all numbers depend on the
    /// samples alone.
    pub fn join(parts: Vec<Self>) -> Self {
        fn sorted<'a, T: Copy + Ord + std::hash::Hash + 'a>(values: impl Iterator<Item = &'a T>) -> Numbered<T> {
            let (mut values, mut numbered): (Vec<T>, _) = (values.copied().collect(), Numbered::default());
            values.sort_unstable();
            values.into_iter().for_each(|value| _ = numbered.number(value));
            numbered
        }
        let mut whole = Self {
            threads: sorted(parts.iter().flat_map(|part| &part.threads.values)),
            sites: sorted(parts.iter().flat_map(|part| &part.sites.values)),
            ..Self::default()
        };
        for part in parts {
            let threads: Vec<u32> = part.threads.values.iter().map(|&thread| whole.threads.number(thread)).collect();
            let sites: Vec<u32> = part.sites.values.iter().map(|&site| whole.sites.number(site)).collect();
            let first = whole.ticks.len() as u32;
            whole.ticks.extend(part.ticks.iter().map(|tick| Tick { thread: threads[tick.thread as usize], ..*tick }));
            whole.touches.extend(renumbered(part.touches, first, &sites));
            whole.guesses.extend(renumbered(part.guesses, first, &sites));
            whole.lost.extend(renumbered(part.lost, first, &sites));
            part.shared_pages
                .into_iter()
                .for_each(|((process, page), address)| whole.note_address(process, page, address));
        }
        whole.sort_ticks();
        whole
    }

    fn sort_ticks(&mut self) {
        let mut ticks: Vec<(Tick, u32)> = self.ticks.drain(..).zip(0..).collect();
        ticks.sort_by_key(|(tick, _)| (tick.time, tick.thread));
        let mut moved_to = vec![0; ticks.len()];
        for (position, (tick, was)) in (0..).zip(ticks) {
            moved_to[was as usize] = position;
            self.ticks.push(tick);
        }
        self.touches.iter_mut().chain(&mut self.guesses).for_each(|touch| touch.tick = moved_to[touch.tick as usize]);
        self.lost.iter_mut().for_each(|touch| touch.tick = moved_to[touch.tick as usize]);
    }

    pub fn note_address(&mut self, process: ProcessId, place: Place, address: u64) {
        if let Owner::Shared(_) = place.owner() {
            let page = address & !(PAGE - 1);
            self.shared_pages
                .entry((process, place.line(PAGE)))
                .and_modify(|known| *known = page.min(*known))
                .or_insert(page);
        }
    }

    /// In the process that made the touch.
    pub fn address(&self, touch: &Touch) -> u64 {
        let page = self.shared_pages.get(&(self.site(touch).process, touch.place.line(PAGE)));
        page.map_or(touch.place.position, |page| page + touch.place.position % PAGE)
    }

    pub fn tick<Where>(&self, touch: &Touch<Where>) -> &Tick {
        &self.ticks[touch.tick as usize]
    }

    pub fn site<Where>(&self, touch: &Touch<Where>) -> &Site {
        &self.sites[touch.site()]
    }

    /// Keeps the guesses that the same thread was seen to make true, at that instruction and address and near in
    /// time. Samples would not keep falling at the end of a long loop.
    pub fn confirm_guesses(&mut self) {
        const FEWEST_SIGHTINGS: usize = 3;
        const NEAR_NS: u64 = 1_000_000_000;
        let guesses = std::mem::take(&mut self.guesses);
        let key = |touch: &Touch| (self.tick(touch).thread, touch.site(), touch.place);
        let mut sightings: HashMap<_, Vec<u64>> = guesses.iter().map(|guess| (key(guess), Vec::new())).collect();
        for touch in &self.touches {
            if let Some(times) = sightings.get_mut(&key(touch)) {
                times.push(self.tick(touch).time);
            }
        }
        sightings.values_mut().for_each(|times| times.sort_unstable());
        let is_confirmed = |guess: &Touch| {
            let (times, time) = (&sightings[&key(guess)], self.tick(guess).time);
            let first = times.partition_point(|&seen| seen < time.saturating_sub(NEAR_NS));
            times.get(first + FEWEST_SIGHTINGS - 1).is_some_and(|seen| seen.abs_diff(time) <= NEAR_NS)
        };
        let confirmed: Vec<Touch> = guesses.into_iter().filter(is_confirmed).collect();
        self.touches.extend(confirmed);
    }

    /// Gives an address to loads that overwrote their base, where the same thread was seen to use that one address
    /// at that instruction before and after, and nearly always keeps to one.
    pub fn fill_steady_addresses(&mut self) {
        const FEWEST_SIGHTINGS: usize = 4;
        const SIGHTINGS_PER_CHANGE: usize = 10;
        let mut sightings: HashMap<_, Vec<(u32, Place)>> =
            self.lost.iter().map(|lost| ((self.tick(lost).thread, lost.site()), Vec::new())).collect();
        for touch in &self.touches {
            if let Some(seen) = sightings.get_mut(&(self.tick(touch).thread, touch.site())) {
                seen.push((touch.tick, touch.place));
            }
        }
        sightings.retain(|_, seen| {
            seen.sort_unstable();
            seen.dedup();
            let changes = seen.windows(2).filter(|pair| pair[0].1 != pair[1].1).count();
            seen.len() >= FEWEST_SIGHTINGS && changes * SIGHTINGS_PER_CHANGE <= seen.len()
        });
        for lost in std::mem::take(&mut self.lost) {
            let Some(seen) = sightings.get(&(self.tick(&lost).thread, lost.site())) else { continue };
            let next = seen.partition_point(|(tick, _)| *tick < lost.tick);
            let (before, after) = (seen[next.saturating_sub(1)].1, seen[next.min(seen.len() - 1)].1);
            if before == after {
                self.touches.push(Touch::new(before, lost.tick, lost.site(), lost.is_blamed()));
                if lost.is_blamed() {
                    self.ticks[lost.tick as usize].outcome = Outcome::Addressed;
                }
            }
        }
    }
}

fn renumbered<Where>(touches: Vec<Touch<Where>>, first_tick: u32, sites: &[u32]) -> impl Iterator<Item = Touch<Where>> {
    touches.into_iter().map(move |touch| {
        let (site, is_blamed) = (sites[touch.site() as usize], touch.is_blamed());
        Touch::new(touch.place, first_tick + touch.tick, site, is_blamed)
    })
}
