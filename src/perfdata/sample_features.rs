//! Writes the feature sections that only a recording of samples has.

use super::bytes::Put;
use super::emit::{Compressor, TRACE_HEADER_BYTES};
use super::features::{BUILD_IDS, Features, GROUPS, LINE_SIZE, MEMORY_NODES};
use super::sideband::BuildId;
use crate::machine::CoreKind;

const TRACE_INDEX: u8 = 18;
const COMPRESSION: u8 = 27;
const CPU_CAPABILITIES: u8 = 28;
const CORE_KINDS: u8 = 30;
const PMU_CAPABILITIES: u8 = 31;

/// The names and contents of the files in a PMU's `caps` folder.
type Capabilities = Vec<(String, String)>;

impl Features {
    pub fn set_build_ids(&mut self, ids: &[BuildId]) {
        self.set(BUILD_IDS, |out| {
            ids.iter().for_each(|id| id.write(out));
            out
        });
    }

    /// The position of each group's leader, and the size of the group.
    pub fn set_groups(&mut self, groups: &[(usize, usize)]) {
        self.set(GROUPS, |out| {
            out.list(groups, |out, &(leader, size)| _ = out.string("{anon_group}").u32(leader as u32).u32(size as u32))
        });
    }

    /// Where the AUXTRACE records are in the file.
    pub fn set_trace_index(&mut self, offsets: &[u64]) {
        self.set(TRACE_INDEX, |out| {
            offsets.iter().fold(out.u64(offsets.len() as u64), |out, &at| out.u64(at).u64(TRACE_HEADER_BYTES as u64))
        });
    }

    /// Each node with the sorted numbers of its blocks.
    pub fn set_memory_nodes(&mut self, block_bytes: u64, nodes: &[(u32, Vec<u32>)]) {
        self.set(MEMORY_NODES, |out| {
            nodes.iter().fold(out.u64(1).u64(block_bytes).u64(nodes.len() as u64), |out, (node, blocks)| {
                let bits = blocks.last().map_or(0, |&last| u64::from(last) + 1);
                let mut words = vec![0u64; bits.div_ceil(64) as usize];
                blocks.iter().for_each(|&block| words[block as usize / 64] |= 1 << (block % 64));
                words.into_iter().fold(out.u64((*node).into()).u64(bits).u64(bits), Put::u64)
            })
        });
    }

    pub fn set_line_size(&mut self, bytes: u32) {
        self.set(LINE_SIZE, |out| out.u32(bytes));
    }

    /// The ratio is not known yet, and reads 0.
    pub fn set_compression(&mut self, level: i32) {
        const ZSTD: u32 = 1;
        // perf inflates each record into a buffer of this size, and needs room to spare to reach the padding.
        let room = (2 * Compressor::PIECE_BYTES).next_power_of_two();
        self.set(COMPRESSION, |out| out.u32(0).u32(ZSTD).u32(level as u32).u32(0).u32(room as u32));
    }

    pub fn set_core_kinds(&mut self, kinds: &[CoreKind]) {
        self.set(CORE_KINDS, |out| {
            out.list(kinds, |out, kind| _ = out.string(&kind.pmu).string(&kind.cpus.to_string()))
        });
    }

    /// Sets the capabilities of each PMU. Those of the PMU called `cpu` have a feature of their own.
    pub fn set_capabilities(&mut self, pmus: Vec<(String, Capabilities)>) {
        fn put<'a>(out: &'a mut Vec<u8>, capabilities: &Capabilities) -> &'a mut Vec<u8> {
            out.list(capabilities, |out, (name, value)| _ = out.string(name).string(value))
        }
        let (cpu, others): (Vec<_>, Vec<_>) =
            pmus.into_iter().filter(|(_, capabilities)| !capabilities.is_empty()).partition(|(name, _)| name == "cpu");
        if let Some((_, capabilities)) = cpu.first() {
            self.set(CPU_CAPABILITIES, |out| put(out, capabilities));
        }
        if !others.is_empty() {
            self.set(PMU_CAPABILITIES, |out| {
                out.list(&others, |out, (name, capabilities)| _ = put(out, capabilities).string(name))
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_blocks_read_back_as_ranges() {
        let mut features = Features::default();
        features.set_memory_nodes(16, &[(0, vec![0, 1, 70]), (2, vec![]), (8, vec![63, 64])]);
        assert_eq!(features.memory_nodes().unwrap(), [(0..32, 0), (1008..1040, 8), (1120..1136, 0)]);
    }
}
