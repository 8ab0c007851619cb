//! Types, as far as their layout and names go.

use gimli::{AttributeValue, Operation, constants as dw};

use super::{DebugInfo, Die, DieId};
use crate::symbols::field::OPENMP_BLOCK;
use crate::symbols::{Bits, Language, containers, library};

/// The longest chain of typedefs, qualifiers and array dimensions. A corrupt file can have a loop.
pub(super) const MAX_LAYERS: usize = 32;
const MAX_MEMBERS: usize = 1 << 16;

/// A type without its typedefs and qualifiers.
#[derive(Clone)]
pub struct Type<'a> {
    pub(super) info: &'a DebugInfo,
    /// Gives this type again, with its typedef.
    pub id: DieId,
    pub(super) die: Die<'a>,
    /// The innermost typedef, which supplies the name of a struct that has none.
    typedef: Option<Die<'a>>,
    /// The language of the variable that has this type. The type's own unit may state none, if `dwz` made it.
    pub language: Option<Language>,
}

pub struct Member<'a> {
    pub(super) die: Die<'a>,
    pub offset: u64,
    pub bits: Option<Bits>,
    /// One of the variants of a Rust enum.
    pub is_variant: bool,
}

impl<'a> Member<'a> {
    /// `None` for a base class and for an anonymous struct or union.
    pub fn name(&self) -> Option<String> {
        self.die.name()
    }

    pub fn type_in(&self, owner: &Type<'a>) -> Option<Type<'a>> {
        let may_be_storage = self.offset == 0 && owner.language == Some(Language::Cpp) && self.die.has(dw::DW_AT_name);
        if may_be_storage && owner.name().is_some_and(|name| containers::is_raw_storage(&name)) {
            return owner.type_arguments().next();
        }
        owner.type_of(&self.die)
    }

    fn read(die: Die<'a>, is_variant: bool) -> Option<Self> {
        if !matches!(die.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance) || die.has(dw::DW_AT_declaration) {
            return None;
        }
        let mut offset = match die.value(dw::DW_AT_data_member_location) {
            None => 0,
            Some(AttributeValue::Exprloc(mut expression)) => {
                // Anything else is a virtual base, whose place is known only at run time.
                let operation = Operation::parse(&mut expression.0, die.unit.unit.header.encoding()).ok()?;
                let Operation::PlusConstant { value } = operation else { return None };
                value
            }
            Some(value) => value.udata_value()?,
        };
        let mut bit_field = None;
        if let Some(bits) = die.number(dw::DW_AT_bit_size) {
            let first = first_bit(&die, bits)?;
            offset = offset.checked_add(first / 8)?;
            bit_field = Some(Bits { first: (first % 8) as u8, count: bits.try_into().ok()? });
        }
        Some(Self { die, offset, bits: bit_field, is_variant })
    }
}

fn first_bit(member: &Die<'_>, bits: u64) -> Option<u64> {
    if let Some(first) = member.number(dw::DW_AT_data_bit_offset) {
        return Some(first);
    }
    // The older form counts from the most significant bit of a storage unit.
    let from_top = member.value(dw::DW_AT_bit_offset)?;
    let from_top = from_top.udata_value().or_else(|| from_top.sdata_value().map(i64::cast_unsigned))?;
    if member.unit.units.is_big_endian() {
        return Some(from_top);
    }
    member.number(dw::DW_AT_byte_size)?.checked_mul(8)?.wrapping_sub(from_top).checked_sub(bits)
}

/// Returns the lengths that an array's entry states, outermost first.
pub(super) fn lengths_of(array: &Die<'_>) -> Vec<Option<u64>> {
    let length =
        |range: Die| range.number(dw::DW_AT_count).or_else(|| range.number(dw::DW_AT_upper_bound)?.checked_add(1));
    array.children().filter(|child| child.tag() == dw::DW_TAG_subrange_type).take(MAX_LAYERS).map(length).collect()
}

impl<'a> Type<'a> {
    /// The type of a variable, or of a function's result.
    pub fn of(info: &'a DebugInfo, entry: &Die<'a>) -> Option<Self> {
        Self::new(info, entry.holder_of(dw::DW_AT_type)?.reference(dw::DW_AT_type)?, entry.language())
    }

    /// `None` for `void`.
    pub fn new(info: &'a DebugInfo, mut die: Die<'a>, language: Option<Language>) -> Option<Self> {
        let (id, mut typedef) = (die.id(), None);
        for _ in 0..MAX_LAYERS {
            die = match die.tag() {
                dw::DW_TAG_typedef => typedef.insert(die).reference(dw::DW_AT_type)?,
                dw::DW_TAG_const_type
                | dw::DW_TAG_volatile_type
                | dw::DW_TAG_restrict_type
                | dw::DW_TAG_atomic_type => die.reference(dw::DW_AT_type)?,
                _ if die.has(dw::DW_AT_signature) => die.reference(dw::DW_AT_signature)?,
                _ if die.has(dw::DW_AT_declaration) => {
                    let die = info.definition_of(&die).unwrap_or(die);
                    return Some(Self { info, id, die, typedef, language });
                }
                _ => return Some(Self { info, id, die, typedef, language }),
            };
        }
        None
    }

    fn type_of(&self, entry: &Die<'a>) -> Option<Self> {
        Self::new(self.info, entry.reference(dw::DW_AT_type)?, self.language)
    }

    pub fn is_record(&self) -> bool {
        super::index::is_record(self.die.tag())
    }

    pub fn is_union(&self) -> bool {
        self.die.tag() == dw::DW_TAG_union_type
    }

    pub fn alignment(&self) -> Option<u64> {
        self.die.number(dw::DW_AT_alignment)
    }

    /// A record that no unit describes, as those of a library without debug information often are.
    pub fn is_opaque(&self) -> bool {
        self.die.has(dw::DW_AT_declaration)
    }

    /// Its members are the variables that it captures.
    pub fn is_closure(&self) -> bool {
        match self.name() {
            Some(name) => name.starts_with("{closure") || name.starts_with("<lambda") || name == OPENMP_BLOCK,
            None => self.has_call_operator(),
        }
    }

    pub fn is_reference(&self) -> bool {
        matches!(self.die.tag(), dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type)
    }

    pub fn is_pointer(&self) -> bool {
        self.die.tag() == dw::DW_TAG_pointer_type || self.is_reference()
    }

    pub fn is_array(&self) -> bool {
        self.die.tag() == dw::DW_TAG_array_type
    }

    /// What a pointer points to, or the element of an array.
    pub fn inner(&self) -> Option<Self> {
        self.type_of(&self.die)
    }

    pub fn name(&self) -> Option<String> {
        let is_openmp_block = || self.is_record() && self.die.has(dw::DW_AT_artificial) && !self.has_call_operator();
        let own = self.die.name().or_else(|| self.typedef.as_ref()?.name());
        own.or_else(|| is_openmp_block().then(|| OPENMP_BLOCK.to_owned()))
    }

    fn has_call_operator(&self) -> bool {
        self.die.children().any(|child| child.name().is_some_and(|name| name.starts_with("operator()")))
    }

    /// Finds the instance of a template that has a given first argument, among the records of this type's unit.
    /// `template` is the start of its name.
    pub fn instance_nearby(&self, template: &str, argument: &Self) -> Option<Self> {
        let unit = self.die.unit;
        let records = unit.index().records.iter().filter_map(|&offset| unit.die(offset));
        let instances = records.filter(|record| record.name().is_some_and(|name| name.starts_with(template)));
        let mut instances = instances.filter_map(|record| Self::new(self.info, record, self.language));
        instances.find(|instance| instance.type_arguments().next().is_some_and(|own| own.is_same(argument)))
    }

    /// One type can have an entry in each unit.
    pub fn is_same(&self, other: &Self) -> bool {
        self.die.id() == other.die.id() || self.name().is_some_and(|name| Some(name) == other.name())
    }

    /// `None` for an array of unknown length.
    pub fn size(&self) -> Option<u64> {
        let (mut layer, mut count) = (self.clone(), 1u64);
        for _ in 0..MAX_LAYERS {
            if let Some(size) = layer.die.number(dw::DW_AT_byte_size) {
                return count.checked_mul(size);
            } else if layer.is_pointer() {
                return count.checked_mul(layer.die.unit.unit.header.address_size().into());
            } else if layer.is_array() {
                count = layer.lengths().into_iter().try_fold(count, |count, length| count.checked_mul(length?))?;
            }
            layer = layer.inner()?;
        }
        None
    }

    /// Returns the length of each of an array's dimensions, outermost first.
    pub fn lengths(&self) -> Vec<Option<u64>> {
        // C's older spelling of a flexible array is `[0]`.
        let is_fixed = |&length: &u64| length != 0 || self.language == Some(Language::Rust);
        lengths_of(&self.die).into_iter().map(|length| length.filter(is_fixed)).collect()
    }

    pub fn members(&self) -> Vec<Member<'a>> {
        let mut members = Vec::new();
        for child in self.die.children().take(MAX_MEMBERS) {
            if child.tag() == dw::DW_TAG_variant_part {
                let variants = child.children().filter(|variant| variant.tag() == dw::DW_TAG_variant);
                members.extend(variants.filter_map(|variant| Member::read(variant.children().next()?, true)));
            } else {
                members.extend(Member::read(child, false));
            }
        }
        members
    }

    pub fn type_arguments(&self) -> impl Iterator<Item = Self> {
        let parameters = self.die.children().filter(|child| child.tag() == dw::DW_TAG_template_type_parameter);
        parameters.filter_map(|parameter| self.type_of(&parameter))
    }

    /// Whether the language or its own library declares this record.
    pub fn is_library(&self) -> bool {
        let outermost = || self.die.enclosing().last().and_then(|scope| scope.name());
        let name = || self.name().unwrap_or_default();
        match self.language {
            Some(Language::Rust) => match outermost() {
                Some(name) => library::RUST_CRATES.contains(&&*name),
                // Slices and trait objects.
                None => !name().starts_with('('),
            },
            Some(Language::Go) => {
                library::is_library_function(&name(), self.language) || containers::is_sequence(&name())
            }
            _ => match self.die.file(dw::DW_AT_decl_file) {
                Some(file) => library::is_library_file(file),
                None => outermost().is_some_and(|name| name == "std" || name.starts_with("__")),
            },
        }
    }
}
