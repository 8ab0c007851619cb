//! The field that each access of a line touches.

use super::super::Names;
use super::super::contended::Touch;
use crate::report::findings::Region;
use crate::symbols::Language;

pub struct Fields {
    pub is_by_address: bool,
    paths: Vec<Option<String>>,
}

impl Fields {
    pub fn of(touches: &[Touch], region: Region, _line_size: u64, names: &Names) -> Self {
        let paths = touches.iter().map(|touch| names.label(touch.data).map(|label| label.name)).collect();
        Self { is_by_address: region == Region::Global, paths }
    }

    pub fn path(&self, touch: usize) -> Option<&str> {
        self.paths[touch].as_deref()
    }

    pub fn root(&self) -> Option<String> {
        self.paths.iter().flatten().next().cloned()
    }

    pub fn language(&self) -> Option<Language> {
        None
    }
}
