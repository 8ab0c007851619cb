//! Turns a sample's data source into perf's counters. docs/c2c.md has the rules as a table.
//!
//! There are dozens of rules, but a recording has only a few dozen distinct data sources. The rules are therefore
//! applied once for each, which gives a [`Class`]. A pass only counts the samples in each class, and multiplies at the
//! end.

use foldhash::HashMap;
use perf_event_open_sys::bindings::*;

use crate::recording::{DataSource, Sample, slot};
use crate::report::c2c::Counter::*;
use crate::report::c2c::{Counters, HITMS, Metric, PEER_HITS};

/// The counters that one sample with a given data source adds to.
#[derive(Clone, Debug)]
pub struct Class {
    counters: Counters,
    pub packed: PackedCounters,
    pub stores: u64,
    /// Whether it is a load or a store, and has an address.
    pub is_addressed: bool,
    /// Whether it is a load that another core's cache answered.
    pub is_transfer: bool,
    /// How much it adds to the metric that lines are ranked by.
    pub metric: u64,
    /// Which of a row's mean latencies it contributes to: that of remote, local or other loads.
    pub latency_column: Option<usize>,
    /// How many samples have been counted in it.
    pub samples: u64,
}

/// [`Counters`] in one byte each, so that five additions add all of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct PackedCounters([u64; 5]);

impl PackedCounters {
    fn of(counters: &Counters) -> Self {
        let mut words = [0; 5];
        counters.0.iter().enumerate().for_each(|(at, count)| words[at / 8] |= count << (at % 8 * 8));
        Self(words)
    }

    /// Adds the counters of one sample, and moves the sums to `total` before a byte can overflow.
    #[inline(always)]
    pub fn add(&mut self, Self(more): &Self, total: &mut Counters) {
        let [a, b, c, d, e] = self.0;
        self.0 = [a + more[0], b + more[1], c + more[2], d + more[3], e + more[4]];
        // A sample adds at most 2 to any counter.
        if self.0[Records as usize / 8] >> (Records as usize % 8 * 8) & 0xff == u64::from(u8::MAX / 2) {
            self.move_to(total);
        }
    }

    #[inline(never)]
    pub fn move_to(&mut self, total: &mut Counters) {
        let words = std::mem::take(&mut self.0);
        total.0.iter_mut().enumerate().for_each(|(at, count)| *count += words[at / 8] >> (at % 8 * 8) & 0xff);
    }
}

/// The classes that have been seen so far, with a small direct-mapped cache in front of the hash table.
pub struct Classes {
    metric: Metric,
    list: Vec<Class>,
    positions: HashMap<u64, usize>,
    recent: Box<[(u64, usize); 256]>,
}

impl Classes {
    /// The bits of a data source that some counter depends on: every field up to the hops, except the TLB and the level
    /// number.
    const RELEVANT: u64 = ((1 << 46) - 1) & !(0x7ff << PERF_MEM_TLB_SHIFT);
    const HAS_ADDRESS: u64 = 1 << 63;

    pub fn new(metric: Metric) -> Self {
        Self { metric, list: Vec::new(), positions: HashMap::default(), recent: Box::new([(u64::MAX, 0); 256]) }
    }

    #[inline(always)]
    pub fn of(&mut self, sample: &Sample) -> &mut Class {
        let key = sample.source & Self::RELEVANT | if sample.address == 0 { 0 } else { Self::HAS_ADDRESS };
        let (known, position) = self.recent[slot(key)];
        let position = if known == key { position } else { self.look_up(key) };
        &mut self.list[position]
    }

    #[inline(never)]
    fn look_up(&mut self, key: u64) -> usize {
        let position = *self.positions.entry(key).or_insert_with(|| {
            self.list.push(class_of(DataSource(key), key & Self::HAS_ADDRESS != 0, self.metric));
            self.list.len() - 1
        });
        self.recent[slot(key)] = (key, position);
        position
    }

    pub fn add_to(&self, total: &mut Counters) {
        self.list.iter().for_each(|class| *total += &class.counters.times(class.samples));
    }
}

fn class_of(source: DataSource, has_address: bool, metric: Metric) -> Class {
    let counters = counters_of(source, has_address);
    let [remote, local] = metric.pair();
    // A load feeds only the first of these means that applies, even if that one is not shown.
    let mean =
        [RemoteHitms, LocalHitms, RemotePeerHits, LocalPeerHits, Loads].into_iter().find(|&kind| counters[kind] > 0);
    Class {
        counters,
        packed: PackedCounters::of(&counters),
        stores: counters[Stores],
        is_addressed: has_address && counters[Unparsable] == 0,
        is_transfer: counters.sum(HITMS) + counters.sum(PEER_HITS) > 0,
        metric: counters.sum(metric.counters()),
        latency_column: [remote, local, Loads].into_iter().position(|shown| Some(shown) == mean),
        samples: 0,
    }
}

fn counters_of(source: DataSource, has_address: bool) -> Counters {
    let mut counters = Counters::default();
    let is_load = source.is_load();
    let is_store = source.is_store() && !source.is_load();
    let load = is_load && has_address;
    let store = is_store && has_address;
    let hit = |level| source.level(PERF_MEM_LVL_HIT) && source.level(level);
    let dirty = source.snoop(PERF_MEM_SNOOP_HITM);
    let clean = source.snoop(PERF_MEM_SNOOP_HIT);
    let peer = source.extended_snoop(PERF_MEM_SNOOPX_PEER);
    // POWER also sets the remote bit for a neighbouring core, but then fills in the hops field.
    let far = source.is_remote() && source.hops() == 0;
    let local_dram = load && hit(PERF_MEM_LVL_LOC_RAM);
    let remote_dram = load && (hit(PERF_MEM_LVL_REM_RAM1 | PERF_MEM_LVL_REM_RAM2) || far && hit(PERF_MEM_LVL_HIT));
    let remote_cache = load && (source.level(PERF_MEM_LVL_REM_CCE1 | PERF_MEM_LVL_REM_CCE2) || far);
    let l2 = load && hit(PERF_MEM_LVL_L2);
    let l3 = load && hit(PERF_MEM_LVL_L3);
    let rules = [
        (Records, true),
        (Locked, source.is_locked()),
        (BlockedByData, source.blocked(PERF_MEM_BLK_DATA)),
        (BlockedByAddress, source.blocked(PERF_MEM_BLK_ADDR)),
        (Unparsable, !is_load && !is_store),
        (Loads, is_load),
        (LoadsWithoutAddress, is_load && !has_address),
        (UncachedLoads, load && hit(PERF_MEM_LVL_UNC)),
        (IoLoads, load && hit(PERF_MEM_LVL_IO)),
        (FillBufferHits, load && hit(PERF_MEM_LVL_LFB)),
        (L1Hits, load && hit(PERF_MEM_LVL_L1)),
        (L2Hits, l2 && !dirty),
        (LlcHits, l3 && !dirty),
        (LocalDram, local_dram),
        (RemoteDram, remote_dram),
        (RemoteHits, remote_cache && (clean || peer && !dirty)),
        (RemoteHitms, remote_cache && !clean && dirty),
        (RemotePeerHits, remote_cache && !clean && !dirty && peer),
        (LoadMisses, load && source.level(PERF_MEM_LVL_MISS)),
        (Stores, is_store),
        (StoresWithoutAddress, is_store && !has_address),
        (UncachedStores, store && hit(PERF_MEM_LVL_UNC)),
        (StoreL1Hits, store && hit(PERF_MEM_LVL_L1)),
        (StoreL1Misses, store && source.level(PERF_MEM_LVL_MISS) && source.level(PERF_MEM_LVL_L1)),
        (StoresWithoutLevel, store && source.level(PERF_MEM_LVL_NA)),
    ];
    rules.into_iter().for_each(|(counter, condition)| counters.raise(counter, condition));
    for in_cache in [l2, l3] {
        counters.raise(LocalHitms, in_cache && dirty);
        counters.raise(LocalPeerHits, in_cache && peer);
    }
    for in_dram in [local_dram, remote_dram] {
        counters.raise(if clean { SharedState } else { ExclusiveState }, in_dram);
    }
    counters
}
