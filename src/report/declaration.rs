//! A declaration that a report proposes, and the place that each member of a struct has or would get.

use serde::Serialize;

/// Source code to paste into the user's program. Both `c2c` and `mem` propose these.
#[derive(Clone, Debug, Serialize)]
pub struct Declaration {
    /// The type that it declares. A struct without a name goes by that of its variable.
    #[serde(rename = "type")]
    pub type_name: String,
    /// `C`, `C++`, `Rust` or `Go`.
    pub language: &'static str,
    pub form: Form,
    /// The code. Each line of it ends with a line feed.
    pub text: String,
    /// `file:line` of the declaration that it replaces, if that is known.
    pub source: Option<String>,
    /// The whole path of that file.
    pub source_path: Option<String>,
    /// What else has to change with it, each as a sentence.
    pub steps: Vec<String>,
    /// The layout that the compiler will give it. A split has two: that of the hot part, and that of the cold part.
    pub layouts: Vec<StructLayout>,
}

/// Where the text of a [`Declaration`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// In place of the type's whole definition.
    Whole,
    /// In place of the type's data members. The rest of its definition, such as its methods, stays as it is.
    Members,
    /// It declares a new type, and replaces nothing.
    New,
}

impl Declaration {
    /// The sentence that goes before the text.
    pub fn introduction(&self) -> String {
        let place = self.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
        match self.form {
            Form::Whole => format!("Replace the definition of `{}`{place} with:", self.type_name),
            Form::Members => format!("Replace the data members of `{}`{place} with:", self.type_name),
            Form::New => "Add this type:".to_owned(),
        }
    }
}

/// Where the members of a struct lie.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StructLayout {
    pub name: String,
    pub size: u64,
    /// `None` if the debug information does not tell it.
    pub alignment: Option<u64>,
    /// The members and the holes, by offset.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    pub kind: PartKind,
    /// `None` for a hole, a base class, and an anonymous struct or union.
    pub name: Option<String>,
    /// As the source spells it, such as `char[72]`.
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub offset: u64,
    /// For a bit field, the bytes that its bits touch. A flexible array has none.
    pub size: u64,
    /// The width of a bit field.
    pub bits: Option<u32>,
    /// Only in the layouts of `mem`, and only for the members that the sampled code uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heat: Option<Heat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PartKind {
    Member,
    /// A C++ base class.
    Base,
    /// A member that the compiler added, such as the pointer to a class's virtual functions.
    Hidden,
    /// A member that a proposal adds, to keep others apart.
    Padding,
    /// Bytes that no member has.
    Hole,
}

/// How much a member is used.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Heat {
    /// The waits at this member, as a share of the program. Only the first access to a cache line waits, so a member
    /// can be in use and have none.
    pub percent: f64,
    /// The loop that the layout is shown for uses it at every visit.
    pub hot: bool,
    /// The threads that write it, in order.
    pub writers: Vec<u32>,
}

/// A struct that `mem` sampled: its layout with the heat of each member, and the layout that would serve it better.
#[derive(Clone, Debug, Serialize)]
pub struct HotStruct {
    #[serde(rename = "type")]
    pub type_name: String,
    /// `file:line` of its definition, if that is known.
    pub source: Option<String>,
    pub source_path: Option<String>,
    pub line_size: u64,
    /// How far into a cache line the sampled objects start. It is `None` if that is not known or differs between them,
    /// and the borders of the cache lines are then drawn for an object that starts on one.
    pub start: Option<u64>,
    pub before: StructLayout,
    /// Empty if nothing is proposed. A split has two layouts, of which the first is the hot part. The heat is that of
    /// `before`, carried along with each member.
    pub after: Vec<StructLayout>,
    /// Like `start`, for the first layout of `after`.
    pub start_after: Option<u64>,
}

/// What `mem` has to say about one struct.
#[derive(Clone, Debug, Serialize)]
pub struct StructAdvice {
    pub layout: HotStruct,
    /// `None` if no better layout was found.
    pub fix: Option<String>,
    pub declaration: Option<Declaration>,
}
