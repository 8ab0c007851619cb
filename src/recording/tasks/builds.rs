//! Tells which build of a file a mapping was of, where the kernel's record has no build ID.

use std::os::unix::ffi::OsStrExt;

use foldhash::HashMap;

use super::current;
use crate::perfdata::sideband::MappedFile;
use crate::perfdata::supplement::Fact;
use crate::sorting::OrderBy;

/// Identifies one build of a file: by its build ID or, if it has none, by a checksum.
pub type Build = (Option<Vec<u8>>, Option<u32>);

type PathAndInode<'a> = (&'a [u8], u64);

/// The builds that the recorder found in each file. Each comes with the time from which the file held it.
pub struct Builds<'a>(HashMap<PathAndInode<'a>, Vec<(u64, Build)>>);

impl<'a> Builds<'a> {
    pub fn new(facts: &'a [Fact]) -> Self {
        let mut builds = Self(HashMap::default());
        for fact in facts {
            if let Fact::Build { path, inode, since, build_id, checksum } = fact {
                builds.0.entry((path, *inode)).or_default().push((*since, (build_id.clone(), *checksum)));
            }
        }
        builds.0.values_mut().for_each(|of_file| of_file.order_by_key(|(since, _)| *since));
        builds
    }

    pub fn of(&self, file: &MappedFile, time: u64) -> Option<Build> {
        let builds = self.0.get(&(file.path.as_os_str().as_bytes(), file.inode))?;
        Some(builds[current(builds, time, |(since, _)| *since).0].1.clone())
    }
}
