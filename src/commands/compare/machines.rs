//! Whether two recordings come from the same kind of machine.

use crate::machine::Topology;
use crate::sorting::{SortedMap, SortedSet};

/// What a recording says of its machine. Anything may be missing.
pub struct Hardware {
    model: Option<String>,
    /// A noun for each trait that is known, and its value.
    traits: SortedMap<String, String>,
    cpus: usize,
}

impl Hardware {
    pub fn new(model: Option<String>, cpu_id: Option<String>, topology: &Topology) -> Self {
        let (mut traits, cpus) = (SortedMap::new(), topology.cpus.len());
        let sockets: SortedSet<_> = topology.cpus.iter().filter_map(|cpu| cpu.socket).collect();
        let model = model.map(|model| model.trim().to_owned()).filter(|model| !model.is_empty());
        traits.extend(model.clone().map(|model| ("CPU model".to_owned(), model)));
        traits.extend(cpu_id.clone().map(|id| ("CPU ID".to_owned(), id)));
        let counts = [("CPUs", cpus), ("sockets", sockets.len())].into_iter().filter(|(_, count)| *count > 0);
        traits.extend(counts.map(|(noun, count)| (noun.to_owned(), count.to_string())));
        let mut levels = SortedMap::<u8, Vec<Option<u64>>>::new();
        topology.data_caches().for_each(|cache| levels.entry(cache.level).or_default().push(cache.geometry.size));
        for (level, sizes) in levels {
            traits.insert(format!("L{level} caches"), sizes.len().to_string());
            let largest = sizes.into_iter().flatten().max().filter(|&size| size > 0);
            traits.extend(largest.map(|size| (format!("L{level} size"), format!("{} KiB", size >> 10))));
        }
        Self { model: model.or(cpu_id), traits, cpus }
    }

    pub fn description(&self) -> Option<String> {
        let cpus = (self.cpus > 0).then(|| format!("{} CPU{}", self.cpus, if self.cpus == 1 { "" } else { "s" }));
        self.model.clone().into_iter().chain(cpus).reduce(|model, cpus| format!("{model}, {cpus}"))
    }

    /// Returns a warning if the machines differ. Only what both recordings state is compared.
    pub fn warning(&self, after: &Self) -> Option<String> {
        const MAX_DIFFERENCES: usize = 4;
        let difference = |(noun, old): (&String, &String)| {
            after.traits.get(noun).filter(|new| *new != old).map(|new| format!("{noun} {old} against {new}"))
        };
        let differences: Vec<String> = self.traits.iter().filter_map(difference).take(MAX_DIFFERENCES).collect();
        (!differences.is_empty()).then(|| {
            format!(
                "The machines differ, so a change may come from the machine and not from the program: {}.",
                differences.join("; ")
            )
        })
    }
}
