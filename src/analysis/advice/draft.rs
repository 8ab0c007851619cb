//! Turns a plan for a struct into the list of members that its new declaration will have.
//!
//! The languages differ in how a member is made to start a cache line:
//!
//! | Language | A member that starts a cache line | A struct on cache lines of its own |
//! |---|---|---|
//! | C, C++ | The member is aligned | The struct is aligned |
//! | Rust | The struct is aligned, and padded up to the member | The struct is aligned |
//! | Go | A whole cache line of padding goes before the member, since the struct may start anywhere | The same padding goes at the end |

use std::sync::Arc;

use super::{Aligns, dialect, record_name};
use crate::sorting::OrderBy;
use crate::symbols::{Contents, Definition, Language, Layout, Member, MemberRole, Place, Record, TypeSource};

/// Rust's padding is an array of `u64`, because longer arrays than 32 do not implement `Default`.
pub const RUST_PADDING_UNIT: u64 = 8;

/// A struct of the user's own, whose members could be put in another order.
pub struct Struct<'a> {
    pub layout: &'a Layout,
    pub members: &'a [Member],
    pub definition: &'a Definition,
    /// What a sentence calls it.
    pub name: String,
    /// Its definition also declares a variable or a member, as `struct ring { ... } ring;` does. Only its members can
    /// then be replaced.
    pub shares_its_statement: bool,
}

impl<'a> Struct<'a> {
    /// `None` for a library's type, a union, an enum and anything that is not a record. `holder` is the name and the
    /// place of a variable or member that has this type.
    pub fn new(layout: &'a Layout, holder: Option<(&str, Option<&Place>)>) -> Option<Self> {
        let record = layout.record().filter(|record| !record.is_union && !record.members.is_empty())?;
        let definition = layout.source.definition.as_ref()?;
        // Go describes its strings, slices and interfaces as structs.
        let is_built_in = |name: &String| !name.contains('.') && !name.starts_with("struct {") || name.starts_with('[');
        if record.members.iter().any(|member| member.is_variant)
            || layout.language == Some(Language::Go) && layout.name.as_ref().is_some_and(is_built_in)
        {
            return None;
        }
        let name = record_name(layout).or(holder.map(|(name, _)| name.to_owned()));
        let mut found = Self {
            layout,
            members: &record.members,
            definition,
            name: name.unwrap_or_else(|| "the struct".to_owned()),
            shares_its_statement: false,
        };
        found.shares_its_statement = holder.and_then(|(_, place)| place).is_some_and(|place| found.spans(place, 1));
        Some(found)
    }

    /// Whether a place lies between the start of the definition and `slack` lines after its last member.
    pub fn spans(&self, place: &Place, slack: u32) -> bool {
        let last = self.members.iter().filter_map(|member| Some(member.source.place.as_ref()?.line)).max();
        let lines = |own: &Place| own.line..=last.unwrap_or(own.line).saturating_add(slack);
        self.layout.source.place.as_ref().is_some_and(|own| own.file == place.file && lines(own).contains(&place.line))
    }

    /// The positions in `members` of those that the source lists, in its order. Base classes and the members that the
    /// compiler adds are left out, since they cannot be moved.
    pub fn fields(&self) -> Vec<usize> {
        let is_field = |role| matches!(role, MemberRole::Field | MemberRole::Embedded);
        (0..self.members.len()).filter(|&index| is_field(self.members[index].source.role)).collect()
    }

    /// Like [`Self::fields`], in the order of their offsets. Only in Rust is that another order.
    pub fn fields_by_offset(&self) -> Vec<usize> {
        let mut fields = self.fields();
        fields.order_by_key(|&index| self.members[index].offset);
        fields
    }

    /// What a sentence calls a member. An anonymous union or struct goes by its own first member.
    pub fn member_name(&self, index: usize) -> String {
        let inwards =
            std::iter::successors(Some(&self.members[index]), |member| member.layout.record()?.members.first());
        let name = inwards.into_iter().find_map(|member| member.name.as_deref()).unwrap_or("(unnamed)");
        name.strip_prefix("__").filter(|digits| digits.parse::<u32>().is_ok()).unwrap_or(name).to_owned()
    }

    /// The alignment that the source asks for on the type itself.
    pub fn own_alignment(&self) -> Option<u64> {
        let of_members = self.members.iter().filter_map(Member::required_alignment).max();
        self.layout.alignment.filter(|&stated| Some(stated) > of_members)
    }
}

/// What a struct should look like, in terms that hold for every language.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The members, by their positions in [`Struct::members`]. Each section shares no cache line with another.
    pub sections: Vec<Vec<usize>>,
    /// Each object starts at a multiple of this.
    pub alignment: Option<u64>,
    /// No object shares a cache line with its neighbours.
    pub is_isolated: bool,
    /// The order of the members does not matter, so Rust's compiler may go on choosing it.
    pub is_order_free: bool,
    /// The struct is one part of a split, which should be small, so it drops the alignment of the whole.
    pub is_lean: bool,
}

impl Plan {
    /// Changes only where each object starts.
    pub fn aligning(of: &Struct<'_>, alignment: u64) -> Self {
        Self { sections: vec![of.fields()], alignment: Some(alignment), is_order_free: true, ..Self::default() }
    }

    /// Gives each object cache lines of its own.
    pub fn isolating(of: &Struct<'_>, line_size: u64) -> Self {
        Self { is_isolated: true, ..Self::aligning(of, line_size) }
    }
}

pub enum Entry<'a> {
    /// With the alignment that the declaration states for it.
    Member(&'a Member, Option<u64>),
    /// So many bytes.
    Padding(u64),
}

pub struct Draft<'a> {
    pub of: &'a Struct<'a>,
    /// Only for a type that the source does not have yet.
    pub new_name: Option<String>,
    pub entries: Vec<Entry<'a>>,
    /// The alignment that the declaration states for the whole type.
    pub alignment: Option<u64>,
    pub is_order_free: bool,
}

/// The alignment that the source asks for on a member, beyond that of its type.
pub fn stated_alignment(member: &Member) -> Option<u64> {
    member.source.alignment.filter(|&stated| Some(stated) > member.layout.required_alignment())
}

impl<'a> Draft<'a> {
    pub fn new(of: &'a Struct<'a>, plan: &Plan, line_size: u64) -> Option<Self> {
        let aligns = dialect(of.layout.language).syntax()?.aligns();
        let for_sections = (aligns == Aligns::WholeTypes && plan.sections.len() > 1).then_some(line_size);
        let alignment = of
            .own_alignment()
            .filter(|_| !plan.is_lean)
            .max(plan.alignment)
            .max(for_sections)
            .filter(|_| aligns != Aligns::Nothing);
        let mut draft = Self { of, new_name: None, entries: Vec::new(), alignment, is_order_free: plan.is_order_free };
        for (number, section) in plan.sections.iter().filter(|section| !section.is_empty()).enumerate() {
            if number > 0 {
                draft.pad_before_section(aligns, line_size)?;
            }
            for (position, &index) in section.iter().enumerate() {
                let member = of.members.get(index)?;
                let starts_line = aligns == Aligns::Members && number > 0 && position == 0;
                let stated = stated_alignment(member).filter(|_| aligns == Aligns::Members);
                draft.entries.push(Entry::Member(member, stated.max(starts_line.then_some(line_size))));
            }
        }
        if aligns == Aligns::Nothing {
            let end = draft.end()?;
            let to_multiple =
                plan.alignment.map_or(Some(end), |alignment| end.checked_next_multiple_of(alignment))? - end;
            let bytes = if plan.is_isolated { line_size } else { to_multiple };
            draft.entries.extend((bytes > 0).then_some(Entry::Padding(bytes)));
        }
        // Nothing may follow a flexible array, and it cannot stand alone.
        let is_flexible =
            |entry: &Entry| matches!(entry, Entry::Member(member, _) if super::offsets::is_flexible(member));
        let (last, others) = draft.entries.split_last()?;
        let is_misplaced = others.iter().any(is_flexible) || others.is_empty() && is_flexible(last);
        (!is_misplaced).then_some(draft)
    }

    fn pad_before_section(&mut self, aligns: Aligns, line_size: u64) -> Option<()> {
        match aligns {
            Aligns::Members => {}
            Aligns::WholeTypes => {
                let end = self.end()?;
                let bytes = end
                    .checked_next_multiple_of(line_size)?
                    .checked_sub(end.checked_next_multiple_of(RUST_PADDING_UNIT)?)?;
                self.entries.extend((!end.is_multiple_of(line_size)).then_some(Entry::Padding(bytes)));
            }
            Aligns::Nothing => self.entries.push(Entry::Padding(line_size)),
        }
        Some(())
    }

    fn end(&self) -> Option<u64> {
        super::offsets::end_of(&self.entries, self.of.layout.language)
    }

    pub fn members(&self) -> impl Iterator<Item = &'a Member> {
        self.entries.iter().filter_map(|entry| match entry {
            Entry::Member(member, _) => Some(*member),
            Entry::Padding(_) => None,
        })
    }

    /// Whether it lists other members than the source does, or lists them in another order.
    pub fn moves_members(&self) -> bool {
        let before = self.of.fields().into_iter().map(|index| std::ptr::from_ref(&self.of.members[index]));
        !self.members().map(std::ptr::from_ref).eq(before)
    }

    /// The name of each padding member, with its size. The names differ from those that the struct has already.
    pub fn paddings(&self) -> Vec<(String, u64)> {
        let is_free = |name: &String| self.of.members.iter().all(|member| member.name.as_ref() != Some(name));
        let names = (1..).map(|number| format!("_pad{number}")).filter(is_free);
        let sizes = self.entries.iter().filter_map(|entry| match entry {
            Entry::Padding(bytes) => Some(*bytes),
            Entry::Member(..) => None,
        });
        names.zip(sizes).collect()
    }
}

/// Makes up a struct whose only member, `value`, has the given type.
pub fn holder_of(value: &Arc<Layout>, name: &str) -> Option<Layout> {
    let member = Member {
        name: Some("value".to_owned()),
        offset: 0,
        bits: None,
        is_variant: false,
        is_chosen_array: false,
        layout: value.clone(),
        source: Default::default(),
    };
    let record =
        Record { members: vec![member], is_union: false, is_library: false, is_closure: false, is_wrapper: false };
    Some(Layout {
        name: None,
        size: Some(value.size?),
        alignment: None,
        language: value.language,
        contents: Contents::Record(record),
        source: TypeSource {
            natural_alignment: value.required_alignment(),
            definition: Some(Definition { tag: Some(name.to_owned()), ..Definition::default() }),
            ..TypeSource::default()
        },
    })
}
