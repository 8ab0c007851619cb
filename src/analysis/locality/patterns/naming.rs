//! Gives a site's data and its place in the source the names that the program's author knows.

use std::sync::Arc;

use super::clusters::Cluster;
use super::sites::Site;
use crate::analysis::{SourceSite, region_of};
use crate::program::{Location, Program, Symbolizer};
use crate::report::findings::Region;
use crate::symbols::{Contents, Field, Language, Layout};

/// An array of at least this size is what a loop goes through. A smaller one is a field like any other.
const LEAST_ARRAY_BYTES: u64 = 4096;

/// The type of which a loop visits one after another, and the offset at which a site touches it.
#[derive(Clone, Debug)]
pub struct Element {
    pub layout: Arc<Layout>,
    pub offset: u64,
}

impl Element {
    pub fn of(symbolizer: &Symbolizer, site: &Site) -> Option<Self> {
        let in_global = || {
            let data = site.data().filter(|_| site.global.is_some())?;
            let variable = symbolizer.variable(data).ok()?;
            let object = variable.object?;
            Some(Self { layout: object.layout, offset: object.offset.wrapping_add(data.address - variable.start) })
        };
        let by_code = || symbolizer.object(site.code).ok().map(|it| Self { layout: it.layout, offset: it.offset });
        let whole = in_global().or_else(by_code)?;
        Some(whole.in_large_array().unwrap_or(whole))
    }

    /// Goes down to the element of the innermost large array around the byte.
    fn in_large_array(&self) -> Option<Self> {
        match &self.layout.contents {
            Contents::Array { element, .. } if self.layout.size.is_none_or(|size| size >= LEAST_ARRAY_BYTES) => {
                let inner = Self { layout: element.clone(), offset: self.offset.checked_rem(element.size?)? };
                inner.in_large_array().or(Some(inner))
            }
            Contents::Record(record) => record.members.iter().find_map(|member| {
                let offset = self.offset.checked_sub(member.offset)?;
                let inner = Self { layout: member.layout.clone(), offset };
                member.layout.size.is_none_or(|size| offset < size).then(|| inner.in_large_array())?
            }),
            _ => None,
        }
    }

    pub fn is_struct(&self) -> bool {
        matches!(self.layout.contents, Contents::Record(_))
    }
}

impl Cluster<'_> {
    /// The offset in the element at which a visit starts.
    pub fn start_in_element(&self) -> Option<u64> {
        let (element, site) = self.element.as_ref().filter(|(element, _)| element.is_struct())?;
        let start = element.offset.cast_signed().checked_sub(site.walk.as_ref().map_or(0, |walk| walk.offset))?;
        start.checked_rem_euclid(element.layout.size?.cast_signed()).map(i64::cast_unsigned)
    }
}

/// The field that lies `delta` bytes from the one that a site touches.
pub fn field(symbolizer: &Symbolizer, site: &Site, delta: i64, size: Option<u8>) -> Option<Field> {
    let in_global = || {
        let data = site.data().filter(|_| site.global.is_some())?;
        symbolizer.field_at(Location { address: data.address.wrapping_add_signed(delta), ..data }, size).ok()
    };
    // A library's own pointer, such as `b` in Go's maps, would mean nothing to the user.
    let is_users = || symbolizer.frames(site.code).map_or(true, |frames| frames.iter().any(|frame| !frame.is_library));
    in_global()
        .or_else(|| symbolizer.field_near(site.code, delta, size).ok().filter(|it| it.member.is_some() || is_users()))
}

/// What a site's data is called.
pub struct DataName {
    pub field: Option<Field>,
    pub variable: Option<String>,
    pub type_name: Option<String>,
    pub region: Region,
    /// The best of the above.
    pub object: String,
}

impl DataName {
    pub fn of(symbolizer: &Symbolizer, site: &Site) -> Self {
        let field = site.field.clone();
        let variable = field.as_ref().and_then(|field| Some(field.variable.clone()?.without_indices().to_string()));
        let type_name = field.as_ref().filter(|field| field.member.is_some()).and_then(|field| {
            let root = Some(field.path.root().to_string()).filter(|root| Some(root) != variable.as_ref());
            root.or(field.element_type.clone().filter(|_| site.global.is_some())).or(field.owner_type.clone())
        });
        let region = region(symbolizer, site);
        let root = || field.as_ref().map(|field| field.path.root().without_indices().to_string());
        let unnamed = || match (region, site.data().and_then(|data| symbolizer.owner(data))) {
            (Region::Global | Region::Mapping, Some(file)) => format!("memory in {file}"),
            (Region::Heap, _) => "heap memory".to_owned(),
            (Region::Stack, _) => "the stack".to_owned(),
            (Region::Kernel, _) => "kernel memory".to_owned(),
            _ => "unnamed memory".to_owned(),
        };
        let object = variable.clone().or(type_name.clone()).or_else(root).unwrap_or_else(unnamed);
        Self { field, variable, type_name, region, object }
    }
}

fn region(symbolizer: &Symbolizer, site: &Site) -> Region {
    let Some(data) = site.data() else { return Region::Unknown };
    match region_of(symbolizer, data, site.samples[0].is_on_stack).0 {
        region if site.global.is_some() && region != Region::Kernel => Region::Global,
        // The kernel writes no record when `realloc` moves a large array with `mremap`.
        Region::Unknown => Region::Heap,
        region => region,
    }
}

/// The place in the user's own code that an instruction belongs to.
pub struct Place {
    pub site: SourceSite,
    pub language: Option<Language>,
    /// The code works for a Java, JavaScript, Python or .NET program, whatever language it is written in.
    pub is_in_runtime: bool,
}

impl Place {
    pub fn of(symbolizer: &Symbolizer, code: Location, calls: impl Iterator<Item = Location>) -> Self {
        let site = SourceSite::of(symbolizer, code, calls);
        let own_code = site.location.unwrap_or(code);
        let is_in_runtime = symbolizer.runtime(own_code).is_some() || symbolizer.jvms.is_runtime_code(own_code);
        let language = site.location.filter(|_| !is_in_runtime).and_then(|at| symbolizer.language(at).ok());
        Self { site, language, is_in_runtime }
    }
}
