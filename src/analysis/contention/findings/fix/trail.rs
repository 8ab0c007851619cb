//! Follows the name of a field through the program's types.
//!
//! A finding names each access with a path, such as `desk.slots[1].done`. To propose a declaration, the advice also needs
//! the struct that each member belongs to, and the type of each array's elements. So the objects that the line's
//! instructions touch are collected, and the path is followed through whichever of them it fits. The insides of a
//! library's types and of wrappers are passed through, since the path leaves them out.

use std::sync::Arc;

use super::super::fields::LineFields;
use crate::analysis::contention::contended::Touch;
use crate::field_path::{FieldPath, Step};
use crate::program::{Program, Symbolizer};
use crate::report::findings::Region;
use crate::sorting::SortedMap;
use crate::symbols::{Contents, Language, Layout, Object, Place, Spelling, TypeSource};

/// The most objects that are collected for one line.
const MAX_OBJECTS: usize = 64;
/// The most types that are visited in following one path.
const MAX_VISITS: usize = 1 << 12;

/// One step of a path, with what is known of its types.
#[derive(Clone)]
pub struct Hop {
    pub step: Step,
    /// For a member, the struct that has it. For an index, the type of the elements.
    pub layout: Option<Arc<Layout>>,
    /// A member's position in that struct.
    pub member: Option<usize>,
    /// The path to the struct or the array.
    pub holder: String,
    /// Where that is declared.
    pub place: Option<Place>,
}

#[derive(Clone, Default)]
pub struct Trail {
    /// The variable or type that the path starts with.
    pub root: String,
    pub root_layout: Option<Arc<Layout>>,
    /// Where the root is declared, if it is a static variable.
    pub place: Option<Place>,
    /// The root is a struct that the compiler made for a closure or an OpenMP region, and is not in the source.
    pub is_capture: bool,
    pub hops: Vec<Hop>,
    /// The type of the field itself.
    pub leaf: Option<Arc<Layout>>,
}

/// An object that an access to the line touches.
pub struct Known {
    object: Object,
    /// What the paths into it start with.
    root: FieldPath,
    is_capture: bool,
    place: Option<Place>,
}

pub fn objects_of(touches: &[Touch], region: Region, line_size: u64, symbolizer: &Symbolizer) -> Vec<Known> {
    // A finding has two cache lines if an object lies across their border, and each is named by itself.
    let mut by_line = SortedMap::<u64, Vec<Touch>>::new();
    let line_of =
        |touch: &Touch| (touch.data.process == touches[0].data.process).then_some(touch.data.address / line_size);
    let first = touches[0].data.address / line_size;
    touches.iter().for_each(|touch| by_line.entry(line_of(touch).unwrap_or(first)).or_default().push(touch.clone()));
    let mut known: Vec<Known> = Vec::new();
    for touches in by_line.values() {
        let fields = LineFields::of(touches, region, line_size, symbolizer);
        for touch in touches {
            let Some((object, field)) = fields.object(touch).zip(fields.get(touch)) else { continue };
            let root = field.path.root();
            let is_same = |other: &Known| Arc::ptr_eq(&other.object.layout, &object.layout) && other.root == root;
            if known.len() < MAX_OBJECTS && !known.iter().any(is_same) {
                let place = fields.is_by_address.then(|| symbolizer.variable(touch.data).ok()?.place).flatten();
                known.push(Known { object: object.clone(), root, is_capture: field.is_capture, place });
            }
        }
    }
    known
}

pub fn language_of(known: &[Known]) -> Option<Language> {
    let is_own = |layout: &&Layout| layout.record().is_none_or(|record| !record.is_library);
    known.iter().map(|known| &*known.object.layout).filter(is_own).find_map(|layout| layout.language)
}

/// The struct of the user's own that a type is, or that a library's type holds, as `Mutex<Stats>` holds `Stats`.
pub fn own_struct(layout: &Arc<Layout>) -> Option<&Arc<Layout>> {
    let mut pending = vec![layout];
    for _ in 0..MAX_VISITS {
        let next = pending.pop()?;
        match next.record() {
            Some(record) if record.is_library => pending.extend(record.members.iter().map(|member| &member.layout)),
            Some(record) if !record.is_closure && !record.members.is_empty() => return Some(next),
            _ => {}
        }
    }
    None
}

/// The type of an array's elements. Those of an array with several dimensions are its rows.
fn element_of(array: &Layout) -> Option<Arc<Layout>> {
    let Contents::Array { element, lengths } = &array.contents else { return None };
    let rest = lengths.get(1..).filter(|rest| !rest.is_empty());
    let Some(rest) = rest else { return Some(element.clone()) };
    let without_first =
        |whole: &Spelling| Some(Spelling { after: whole.after.split_once(']')?.1.to_owned(), ..whole.clone() });
    let size = rest.iter().fold(element.size, |size, &length| size?.checked_mul(length?));
    Some(Arc::new(Layout {
        name: None,
        size,
        alignment: None,
        language: array.language,
        contents: Contents::Array { element: element.clone(), lengths: rest.to_vec() },
        source: TypeSource {
            spelling: array.source.spelling.as_ref().and_then(without_first),
            natural_alignment: element.required_alignment(),
            ..TypeSource::default()
        },
    }))
}

struct Search<'a> {
    path: &'a FieldPath,
    visits_left: usize,
}

impl Search<'_> {
    fn hop(&self, depth: usize, step: Step, layout: Option<&Arc<Layout>>, member: Option<usize>) -> Hop {
        Hop { step, layout: layout.cloned(), member, holder: self.path.down_to(depth).to_string(), place: None }
    }

    /// Follows the steps from `depth` on. The hops are returned last first, with the field's type.
    fn follow(&mut self, layout: &Arc<Layout>, depth: usize, may_index: bool) -> Option<(Vec<Hop>, Arc<Layout>)> {
        self.visits_left = self.visits_left.checked_sub(1)?;
        let Some(step) = self.path.steps_below_root().get(depth) else { return Some((Vec::new(), layout.clone())) };
        if let Some(element) = element_of(layout) {
            let Step::Index(_) = step else { return self.follow(&element, depth, false) };
            return may_index.then(|| self.enter_element(&element, depth))?;
        }
        let record = layout.record()?;
        let is_hidden = record.is_library || record.is_wrapper;
        // Overlapping bit fields are named `a|b`, and Rust calls the first field of a tuple `__0`.
        let is_sought = |name: &str| match step {
            Step::Member(sought) => {
                sought.split('|').any(|sought| sought == name || name.strip_prefix("__") == Some(sought))
            }
            _ => false,
        };
        for (index, member) in record.members.iter().enumerate() {
            let is_named = member.name.as_deref().is_some_and(is_sought);
            let may_index = is_named || member.is_chosen_array || !record.is_library;
            let found = (is_named || is_hidden || member.name.is_none())
                .then(|| self.follow(&member.layout, depth + usize::from(is_named), may_index));
            let Some((mut hops, leaf)) = found.flatten() else { continue };
            if is_named || !is_hidden {
                hops.last_mut().into_iter().for_each(|next| next.place.clone_from(&member.source.place));
                let name = if is_named { step.clone() } else { Step::Member(format!("#{index}")) };
                hops.push(self.hop(depth, name, Some(layout), Some(index)));
            }
            return Some((hops, leaf));
        }
        None
    }

    fn enter_element(&mut self, element: &Arc<Layout>, depth: usize) -> Option<(Vec<Hop>, Arc<Layout>)> {
        // A path may go on with a part of a library's type under a plainer name, such as the `end` of a vector.
        let is_library = element.record().is_some_and(|record| record.is_library);
        let (mut hops, leaf) =
            self.follow(element, depth + 1, true).or(is_library.then(|| (Vec::new(), element.clone())))?;
        hops.push(self.hop(depth, self.path.steps_below_root()[depth].clone(), Some(element), None));
        Some((hops, leaf))
    }
}

impl Known {
    fn trail(&self, path: &FieldPath) -> Option<Trail> {
        let (layout, root) = (&self.object.layout, path.root().to_string());
        let mut search = Search { path, visits_left: MAX_VISITS };
        let is_indexed = self.object.is_element && matches!(path.steps_below_root().first(), Some(Step::Index(_)));
        let is_library = layout.record().is_some_and(|record| record.is_library);
        let found = if is_indexed { search.enter_element(layout, 0) } else { search.follow(layout, 0, true) };
        let (mut hops, leaf) = found.or(is_library.then(|| (Vec::new(), layout.clone())))?;
        hops.reverse();
        hops.first_mut().into_iter().for_each(|first| first.place.clone_from(&self.place));
        let first_struct = hops.first().filter(|hop| hop.member.is_some()).and_then(|hop| hop.layout.clone());
        let root_layout = first_struct.unwrap_or(layout.clone());
        let (place, is_capture) = (self.place.clone(), self.is_capture);
        Some(Trail { root, root_layout: Some(root_layout), place, is_capture, hops, leaf: Some(leaf) })
    }
}

impl Trail {
    /// If the path fits none of the objects, the trail has its steps and no types.
    pub fn of(path: &FieldPath, known: &[Known]) -> Self {
        let typed = known.iter().filter(|known| known.root == path.root()).filter_map(|known| known.trail(path));
        typed.rev().max_by_key(|trail| (trail.hops.len(), trail.place.is_some())).unwrap_or_else(|| {
            let search = Search { path, visits_left: 0 };
            let steps = path.steps_below_root().iter().enumerate();
            let hops = steps.map(|(depth, step)| search.hop(depth, step.clone(), None, None)).collect();
            Self { root: path.root().to_string(), hops, ..Self::default() }
        })
    }
}
