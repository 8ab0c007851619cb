//! Reads how full each L3 is, and how much memory traffic passes through it, from the resctrl file system.
//!
//! The hardware (Intel RDT, AMD PQoS, Arm MPAM) tags each cache line and each transfer with the *group* of the task
//! that caused it. An administrator makes the groups, as folders. The root and the folders in it are *control groups*,
//! which do not overlap. Each may have *monitoring groups* in `mon_groups`, whose figures its own include. Every group
//! has a folder `mon_data/mon_L3_ID` for each L3, where ID is the cache's `id` in sysfs. With sub-NUMA clustering that
//! folder has subfolders for the nodes, which are not read, since the folder's own files are their sum.
//!
//! Nothing is ever written, because mounting resctrl or moving a task to a group would disturb other tools.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use super::sysfs::Folder;
use crate::sorting::SortedMap;

/// The files of each L3: the bytes that are in it now, and the running totals of the bytes that it has exchanged with
/// all memory and with its own node's.
pub const EVENTS: [&str; 3] = ["llc_occupancy", "mbm_total_bytes", "mbm_local_bytes"];
/// On AMD, the masks of the kinds of traffic that the two totals count by default.
const USUAL_MASKS: [(&str, &str); 2] = [("mbm_total_bytes", "0x7f"), ("mbm_local_bytes", "0x15")];

#[derive(Debug, thiserror::Error)]
pub enum NoResctrl {
    #[error(
        "The kernel offers no resctrl. It needs Intel RDT, AMD PQoS or Arm MPAM, which most virtual machines hide. If \
         the machine has one of those, run `sudo mount -t resctrl resctrl /sys/fs/resctrl`"
    )]
    Unsupported,
    #[error("resctrl is not mounted. Mount it with `sudo mount -t resctrl resctrl /sys/fs/resctrl`")]
    NotMounted,
    #[error("resctrl is mounted, but this CPU can only partition its caches, and cannot monitor them.")]
    NoMonitoring,
}

/// Why a file gave no number. The text follows "because".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoCount {
    #[error("resctrl says Unavailable: the group has not run on that L3, or its counter was taken away.")]
    Unavailable,
    #[error("resctrl says Unassigned: no counter is assigned to it in mbm_L3_assignments.")]
    Unassigned,
    #[error("resctrl says Error: the hardware could not be read.")]
    Error,
    #[error("its file in resctrl is missing or cannot be read.")]
    Missing,
    #[error("its file in resctrl does not hold a number.")]
    Malformed,
    #[error("this CPU does not monitor it.")]
    NotMonitored,
}

/// One number for each of [`EVENTS`].
pub type Counts = [Result<u64, NoCount>; 3];

fn parse_count(text: &str) -> Result<u64, NoCount> {
    match text.trim() {
        "Unavailable" => Err(NoCount::Unavailable),
        "Unassigned" => Err(NoCount::Unassigned),
        "Error" => Err(NoCount::Error),
        digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => digits.parse().map_err(|_| NoCount::Malformed),
        _ => Err(NoCount::Malformed),
    }
}

#[derive(Clone, Debug)]
pub struct GroupReading {
    /// For a monitoring group, the name of the control group that includes it.
    pub parent: Option<String>,
    /// Tells the group from an earlier one of the same name.
    pub inode: Option<u64>,
    pub time: Instant,
    /// In the order of the IDs that were asked for.
    pub caches: Vec<Counts>,
}

/// Every group at one moment, by its path within resctrl, such as `/`, `/batch` or `/batch/mon_groups/job`.
pub type Snapshot = SortedMap<String, GroupReading>;

pub struct Resctrl {
    root: Folder,
    /// Which of [`EVENTS`] the CPU has.
    is_monitored: [bool; 3],
}

/// Users name the groups, so a name need not be UTF-8.
fn group_name(folder: &OsStr) -> String {
    folder.to_str().map_or_else(|| folder.as_encoded_bytes().escape_ascii().to_string(), str::to_owned)
}

impl Resctrl {
    pub(super) fn find(sysfs: &Folder) -> Result<Self, NoResctrl> {
        let root = sysfs.join("fs/resctrl");
        if root.has("mon_data") {
            let features = root.text("info/L3_MON/mon_features");
            let is_listed = |event| features.as_ref().is_none_or(|list| list.lines().any(|line| line.trim() == event));
            Ok(Self { is_monitored: EVENTS.map(is_listed), root })
        } else if root.has("info") {
            Err(NoResctrl::NoMonitoring)
        } else {
            Err(if sysfs.has("fs/resctrl") { NoResctrl::NotMounted } else { NoResctrl::Unsupported })
        }
    }

    #[cfg(any(test, fuzzing))]
    pub fn under(sysfs: &std::path::Path) -> Result<Self, NoResctrl> {
        Self::find(&Folder::new(sysfs))
    }

    pub fn monitored_events(&self) -> impl Iterator<Item = &'static str> {
        EVENTS.into_iter().zip(self.is_monitored).filter_map(|(event, is_monitored)| is_monitored.then_some(event))
    }

    /// The totals that an administrator has set to count other kinds of traffic than usual.
    pub fn reconfigured_events(&self) -> impl Iterator<Item = &'static str> {
        let is_changed = |&(event, usual): &(&str, &str)| {
            // The file has a mask for each L3, as in `0=0x7f;1=0x7f`.
            let masks = self.root.text(&format!("info/L3_MON/{event}_config")).unwrap_or_default();
            masks.split(';').filter_map(|setting| setting.split_once('=')).any(|(_, mask)| mask != usual)
        };
        USUAL_MASKS.into_iter().filter(is_changed).map(|(event, _)| event)
    }

    /// Reads every group's files for the L3s with these IDs.
    pub fn read(&self, ids: &[u32]) -> Snapshot {
        let is_group = |name: &OsStr| !["info", "mon_data", "mon_groups"].iter().any(|reserved| name == *reserved);
        let others = self.root.raw_subfolders().filter(|name| is_group(name));
        let others = others.map(|name| (format!("/{}", group_name(&name)), self.root.join(name)));
        let mut snapshot = Snapshot::new();
        for (control, folder) in [("/".to_owned(), self.root.clone())].into_iter().chain(others) {
            snapshot.insert(control.clone(), self.read_group(&folder, None, ids));
            let children = folder.join("mon_groups");
            for child in children.raw_subfolders() {
                let name = format!("{}/mon_groups/{}", control.trim_end_matches('/'), group_name(&child));
                snapshot.insert(name, self.read_group(&children.join(child), Some(control.clone()), ids));
            }
        }
        snapshot
    }

    fn read_group(&self, group: &Folder, parent: Option<String>, ids: &[u32]) -> GroupReading {
        let counts = |id: &u32| {
            let cache = group.join(format!("mon_data/mon_L3_{id:02}"));
            std::array::from_fn(|event| match self.is_monitored[event] {
                true => parse_count(&cache.text(EVENTS[event]).ok_or(NoCount::Missing)?),
                false => Err(NoCount::NotMonitored),
            })
        };
        let inode = group.path().metadata().ok().map(|folder| folder.ino());
        GroupReading { parent, inode, time: Instant::now(), caches: ids.iter().map(counts).collect() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_word_of_the_kernel_is_a_reason_and_not_a_zero() {
        let texts = ["Unavailable\n", "Unassigned\n", "Error\n", "", "-1", "+1", "1.5", "18446744073709551616"];
        let reasons = texts.map(|text| parse_count(text).unwrap_err());
        assert_eq!(reasons[..3], [NoCount::Unavailable, NoCount::Unassigned, NoCount::Error]);
        assert_eq!(reasons[3..], [NoCount::Malformed; 5]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn every_count_round_trips(count: u64) {
            prop_assert_eq!(parse_count(&format!("{count}\n")), Ok(count));
        }

        #[test]
        fn a_value_comes_only_from_its_own_digits(text in "[ 0-9]{0,22}(Error|Unavailable|[-+.xé\n\0])?[0-9]{0,2}") {
            if let Ok(count) = parse_count(&text) {
                prop_assert_eq!(format!("{count:0>24}"), format!("{:0>24}", text.trim()));
                prop_assert!(!text.trim().is_empty());
            }
        }
    }
}
