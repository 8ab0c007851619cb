//! Tells false sharing from true on one line, whatever the sampler.
//!
//! Each sampler's analysis says which accesses were in conflict with another thread: hardware by its transfers, and the
//! timer by who was running at the same time. `groups` finds the bytes that are used together. The question is then
//! what would be left if each group had a line of its own:
//!
//! - The conflicts of a group that is not truly shared would all go.
//! - Those of a truly shared group would stay. If there are several such groups, they stay in proportion to how much of
//!   the other threads' use is in the same one.
//!
//! The line is false sharing if a real part of its conflicts would go, and mixed if a real part would also stay.

use super::groups::{self, ByteUse, Group, Ownership, Users};
use crate::report::findings::{ByteGroup, Evidence, Verdict};

/// The least share of a line's conflicts that counts as a real part.
const REAL_PART: f64 = 0.1;

pub struct Sharing {
    pub groups: Vec<Group>,
    /// The share of the conflicts that another layout would remove, from 0 to 1.
    removable: f64,
}

impl Sharing {
    /// `is_in_library` says whether the access at a position is made by a function of the language's own library.
    pub fn of(uses: &[ByteUse], is_in_library: &dyn Fn(usize) -> bool) -> Self {
        let groups = groups::of(uses, is_in_library);
        let shared = || groups.iter().filter(|group| group.ownership == Ownership::TrulyShared || groups.len() == 1);
        let on_shared = Users::of(shared().flat_map(|group| &group.uses).map(|&position| &uses[position]));
        let staying = |group: &Group, used: &ByteUse| match on_shared.rivals_of(used) {
            0 => used.conflicts as f64,
            rivals => used.conflicts as f64 * group.users.rivals_of(used) as f64 / rivals as f64,
        };
        let staying: f64 = shared().flat_map(|group| group.uses.iter().map(|&it| staying(group, &uses[it]))).sum();
        let conflicts: u64 = uses.iter().map(|used| used.conflicts).sum();
        Self { removable: (conflicts as f64 - staying) / conflicts.max(1) as f64, groups }
    }

    pub fn verdict(&self) -> Verdict {
        if self.removable >= REAL_PART { Verdict::FalseSharing } else { Verdict::TrueSharing }
    }

    pub fn is_mixed(&self) -> bool {
        (REAL_PART..=1.0 - REAL_PART).contains(&self.removable)
    }

    /// Divides some samples as the conflicts are divided.
    pub fn evidence(&self, samples: u64) -> Evidence {
        let other_bytes = (samples as f64 * self.removable).round() as u64;
        Evidence { other_bytes, same_bytes: samples.saturating_sub(other_bytes), undecided: 0 }
    }

    pub fn byte_groups(&self) -> Vec<ByteGroup> {
        self.groups.iter().map(Group::to_report).collect()
    }
}

#[cfg(test)]
mod tests;
