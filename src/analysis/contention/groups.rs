//! Divides the bytes of a line into the groups that threads use together.

use std::collections::BTreeSet;

use super::contended::Touch;
use crate::report::findings::{ByteGroup, ByteRange};

/// Accesses that overlap are in one group, and so are those with the same users and the same writers.
pub fn of(touches: &[Touch], line_size: u64) -> Vec<ByteGroup> {
    let bytes = |touch: &Touch| {
        let offset = touch.data.address & (line_size - 1);
        offset..line_size.min(offset + touch.size.unwrap_or(1))
    };
    let mut ranges: Vec<ByteRange> = Vec::new();
    for (start, end) in BTreeSet::from_iter(touches.iter().map(bytes).map(|bytes| (bytes.start, bytes.end))) {
        match ranges.last_mut().filter(|last| start < last.end) {
            Some(last) => last.end = last.end.max(end),
            None => ranges.push(start..end),
        }
    }
    let mut groups: Vec<ByteGroup> = Vec::new();
    for range in ranges {
        let threads = |only_writers: bool| {
            let own = touches.iter().filter(|touch| range.contains(&bytes(touch).start));
            let tids = own.filter(|touch| touch.writes || !only_writers).map(|touch| touch.tid);
            Vec::from_iter(BTreeSet::from_iter(tids))
        };
        let (tids, writers) = (threads(false), threads(true));
        let is_truly_shared = tids.len() > 1 && !writers.is_empty();
        match groups.iter_mut().find(|group| group.tids == tids && group.writers == writers && !is_truly_shared) {
            Some(group) => group.ranges.push(range),
            None => groups.push(ByteGroup { ranges: vec![range], tids, writers, is_truly_shared }),
        }
    }
    groups
}
