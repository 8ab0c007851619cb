//! How the source declares a type, a member or a variable.
//!
//! Naming a field needs none of this. It is what a report needs to point at a declaration, or to write it again in
//! another order. All of it is optional, since older recordings lack it and compilers differ in what they describe.

use std::sync::Arc;

/// Where something is declared. C and C++ compilers give this for types, members and variables. rustc gives it only for
/// variables, and Go's compiler for none of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The full path.
    pub file: Arc<str>,
    pub line: u32,
}

/// A type as the source writes it, with its typedefs and qualifiers.
///
/// C and C++ write a type around the name that it declares: `void (*` and `)(int)` are the two parts of a pointer to a
/// function. A Rust or Go type is all in `before`, with the full path of each name in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spelling {
    pub before: String,
    pub after: String,
    /// The type is a struct or union without a name, or an array of one, so its members have to be written out.
    /// `before` then has only the qualifiers.
    pub is_inline: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TypeSource {
    /// `None` for a type that the source cannot name, such as that of a lambda.
    pub spelling: Option<Spelling>,
    /// Of the definition of a struct, union or enum.
    pub place: Option<Place>,
    /// The alignment that the type has if the source asks for none. It is `None` if that of some part is not known.
    pub natural_alignment: Option<u64>,
    /// Only for a record of the user's own.
    pub definition: Option<Definition>,
}

/// What the definition of a record has besides its members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Definition {
    /// The record's own name, as opposed to that of a typedef.
    pub tag: Option<String>,
    /// The typedef that is probably part of the definition, as in `typedef struct { ... } name;`.
    pub typedef: Option<String>,
    /// It is defined with the keyword `class`.
    pub is_class: bool,
    pub access: Option<Access>,
    /// It is an instance of a template or of a generic type, so its members' types are not those in the source.
    pub is_generic: bool,
    /// It also declares methods, static members or types.
    pub has_other_declarations: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberSource {
    pub place: Option<Place>,
    /// Only if the compiler stated it. It does so when the source asks for one, on the member or on its type.
    pub alignment: Option<u64>,
    /// `None` stands for the language's default.
    pub access: Option<Access>,
    pub role: MemberRole,
}

/// Who may use a member or a type. rustc describes `pub(crate)` and `pub(super)` as `Protected`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Public,
    Protected,
    Private,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemberRole {
    #[default]
    Field,
    /// A C++ base class.
    Base,
    /// The compiler added it, as it does the pointer to a class's virtual functions.
    Artificial,
    /// A Go field that is declared by its type alone.
    Embedded,
}
