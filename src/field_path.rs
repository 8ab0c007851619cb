//! The path to a field, such as `table[3].stats.hits`, kept as its steps until it is printed.
//!
//! Reports compare paths, cut them short and drop their indices. Doing that on text was rejected, because names can
//! hold the very characters that separate steps: Go's `main.Metrics` and Rust's `Ring<[u8; 4]>` are single names.

use std::fmt;

use serde::{Serialize, Serializer};

/// One step from an object to a part of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    /// `.hits`
    Member(String),
    /// `[3]`, or `[]` for an index that is not known.
    Index(Option<u64>),
    /// `+0x18`: a distance in bytes into an object whose type does not say what is there.
    Offset(u64),
}

/// A name followed by steps.
///
/// The *root* is the object that the field lies in. It is usually the name alone: a variable, or the type of an object
/// on the heap. An object that is known only by the pointer to it takes that pointer's path as its root, so the root
/// of `Table.counts[]` is `Table.counts`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FieldPath {
    pub name: String,
    steps: Vec<Step>,
    /// How many of the steps belong to the root.
    root_length: usize,
    /// The root is a pointer and the field is what it points to, as in `*total`.
    is_dereferenced: bool,
    /// The field is the header of a container of this type, and none of its elements.
    header_of: Option<String>,
}

impl FieldPath {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Goes one step further.
    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Makes the whole path the root of the steps that follow.
    pub fn into_root(self) -> Self {
        Self { root_length: self.steps.len(), is_dereferenced: false, header_of: None, ..self }
    }

    /// The object that this pointer points to.
    pub fn dereferenced(self) -> Self {
        Self { is_dereferenced: true, ..self.into_root() }
    }

    /// Says that the path means a container's own bytes, as in `rows[] (vector<long> header)`.
    pub fn header_of(self, container: String) -> Self {
        Self { header_of: Some(container), is_dereferenced: false, ..self }
    }

    /// The type of the container, if the path means its header.
    pub fn container(&self) -> Option<&str> {
        self.header_of.as_deref()
    }

    /// All the steps, those of the root included.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn root(&self) -> Self {
        self.first_steps(self.root_length).into_root()
    }

    pub fn steps_below_root(&self) -> &[Step] {
        &self.steps[self.root_length..]
    }

    /// The names of the members below the root, outermost first.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.steps_below_root().iter().filter_map(|step| match step {
            Step::Member(name) => Some(name.as_str()),
            Step::Index(_) | Step::Offset(_) => None,
        })
    }

    /// The path as far as `depth` steps below its root.
    pub fn down_to(&self, depth: usize) -> Self {
        self.first_steps(self.root_length + depth)
    }

    fn first_steps(&self, count: usize) -> Self {
        let steps: Vec<Step> = self.steps.iter().take(count).cloned().collect();
        let root_length = self.root_length.min(steps.len());
        Self { name: self.name.clone(), root_length, steps, header_of: None, ..*self }
    }

    /// The paths of all that holds this field, from the name alone to the field itself.
    pub fn enclosing(&self) -> impl Iterator<Item = Self> {
        (0..=self.steps.len()).map(|count| self.first_steps(count)).chain(self.container().map(|_| self.clone()))
    }

    /// The steps below the root, printed as `rows[2].hits`. It is `None` if there are none.
    pub fn within_root(&self) -> Option<String> {
        let (first, rest) = self.steps_below_root().split_first().filter(|_| !self.is_dereferenced)?;
        let start = match first {
            Step::Member(name) => name.clone(),
            step => step.to_string(),
        };
        Some(rest.iter().fold(start, |text, step| text + &step.to_string()))
    }

    /// `table[3].hits` becomes `table[].hits`, which stands for that field of any element.
    pub fn without_indices(mut self) -> Self {
        for step in &mut self.steps {
            if let Step::Index(index) = step {
                *index = None;
            }
        }
        self
    }

    /// `table+0x18` becomes `table`.
    pub fn without_offset(mut self) -> Self {
        if let Some(Step::Offset(_)) = self.steps_below_root().last() {
            self.steps.pop();
        }
        self
    }
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(name) => write!(out, ".{name}"),
            Self::Index(Some(index)) => write!(out, "[{index}]"),
            Self::Index(None) => write!(out, "[]"),
            Self::Offset(offset) => write!(out, "+{offset:#x}"),
        }
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A Java array is known only by its type, such as `int[]`. An index goes into those brackets.
        let is_indexed = matches!(self.steps.first(), Some(Step::Index(_)));
        let name = self.name.strip_suffix("[]").filter(|_| is_indexed).unwrap_or(&self.name);
        write!(out, "{}{name}", if self.is_dereferenced { "*" } else { "" })?;
        self.steps.iter().try_for_each(|step| step.fmt(out))?;
        match self.container() {
            Some(container) if container == self.name => write!(out, " (header)"),
            Some(container) => write!(out, " ({container} header)"),
            None => Ok(()),
        }
    }
}

/// Reports hold a path as its text.
impl Serialize for FieldPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
impl FieldPath {
    /// Lets a test write a path as text. Its names must be plain identifiers.
    pub fn parse(text: &str) -> Self {
        let mut starts: Vec<usize> = text.match_indices(['.', '[', '+']).map(|(start, _)| start).collect();
        starts.push(text.len());
        starts.windows(2).fold(Self::new(&text[..starts[0]]), |path, ends| {
            path.then(match text[ends[0]..ends[1]].split_at(1) {
                (".", name) => Step::Member(name.to_owned()),
                ("[", index) => Step::Index(index.trim_end_matches(']').parse().ok()),
                (_, offset) => Step::Offset(u64::from_str_radix(&offset[2..], 16).unwrap()),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_in_a_name_is_not_taken_for_a_step() {
        let path = FieldPath::new("main.Ring[[4]int]").then(Step::Member("slots".into())).then(Step::Index(Some(3)));
        assert_eq!(path.root().to_string(), "main.Ring[[4]int]");
        assert_eq!(path.within_root().as_deref(), Some("slots[3]"));
        assert_eq!(path.enclosing().count(), 3);
        assert_eq!(path.without_indices().to_string(), "main.Ring[[4]int].slots[]");
    }

    #[test]
    fn a_pointer_is_the_root_of_what_it_points_to() {
        let pointer = FieldPath::parse("Book.rows[2].counts");
        let element = pointer.clone().into_root().then(Step::Index(None));
        assert_eq!((element.root().to_string(), element.members().count()), (pointer.to_string(), 0));
        assert_eq!(element.without_indices().to_string(), "Book.rows[].counts[]");
        assert_eq!(pointer.dereferenced().to_string(), "*Book.rows[2].counts");
    }
}
