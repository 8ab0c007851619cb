//! Reads how the source declares a type, a member or a variable.

use gimli::{AttributeValue, DwAt, constants as dw};

use super::spelling::spelling;
use super::{Die, Member, Type};
use crate::symbols::{Access, Contents, Definition, Language, MemberRole, MemberSource, Place, TypeSource};

/// Go's compiler sets this on a field that is declared by its type alone.
const GO_EMBEDDED_FIELD: DwAt = DwAt(0x2903);
/// The most entries of a record that are searched for methods and the like.
const MAX_CHILDREN: usize = 1 << 16;
/// No number, and no atomic object, needs more alignment than this.
const MAX_SCALAR_ALIGNMENT: u64 = 16;

impl Die<'_> {
    pub fn place(&self) -> Option<Place> {
        let file = self.holder_of(dw::DW_AT_decl_file)?.file(dw::DW_AT_decl_file)?;
        let line = self.holder_of(dw::DW_AT_decl_line)?.number(dw::DW_AT_decl_line)?;
        Some(Place { file: file.into(), line: line.try_into().ok().filter(|&line| line != 0)? })
    }

    fn access(&self) -> Option<Access> {
        match self.value(dw::DW_AT_accessibility)? {
            AttributeValue::Accessibility(dw::DW_ACCESS_public) => Some(Access::Public),
            AttributeValue::Accessibility(dw::DW_ACCESS_protected) => Some(Access::Protected),
            _ => Some(Access::Private),
        }
    }
}

impl Member<'_> {
    pub fn source(&self) -> MemberSource {
        let die = &self.die;
        let role = if die.tag() == dw::DW_TAG_inheritance {
            MemberRole::Base
        } else if die.has(dw::DW_AT_artificial) {
            MemberRole::Artificial
        } else if die.value(GO_EMBEDDED_FIELD) == Some(AttributeValue::Flag(true)) {
            MemberRole::Embedded
        } else {
            MemberRole::Field
        };
        MemberSource { place: die.place(), alignment: die.number(dw::DW_AT_alignment), access: die.access(), role }
    }
}

impl Type<'_> {
    /// `contents` are this type's own, already converted.
    pub fn source(&self, contents: &Contents) -> TypeSource {
        let written = self.info.die(self.id);
        let is_own_record = matches!(contents, Contents::Record(record) if !record.is_library && !record.is_closure);
        TypeSource {
            spelling: written.as_ref().zip(self.language).and_then(|(die, language)| spelling(die, language)),
            place: self.die.place(),
            natural_alignment: written.and_then(|die| self.natural_alignment(die, contents)),
            definition: is_own_record.then(|| self.definition()),
        }
    }

    /// Follows the System V rules for x86-64 and arm64. `written` is the type with its typedefs and qualifiers.
    fn natural_alignment(&self, written: Die<'_>, contents: &Contents) -> Option<u64> {
        let is_layer = |die: &Die| die.id() != self.die.id();
        let layers = std::iter::successors(Some(written), |die| die.reference(dw::DW_AT_type));
        let size = self.size().filter(|size| size.is_power_of_two());
        let whole = size.filter(|&size| size <= MAX_SCALAR_ALIGNMENT);
        for layer in layers.take(super::types::MAX_LAYERS).take_while(is_layer) {
            let atomic = whole.filter(|_| layer.tag() == dw::DW_TAG_atomic_type);
            if let Some(alignment) = layer.number(dw::DW_AT_alignment).or(atomic) {
                return Some(alignment);
            }
        }
        let is_complex = self.die.value(dw::DW_AT_encoding) == Some(AttributeValue::Encoding(dw::DW_ATE_complex_float));
        match contents {
            Contents::Array { .. } if self.die.has(dw::DW_AT_GNU_vector) => size,
            Contents::Array { element, .. } => element.required_alignment(),
            Contents::Record(record) => {
                record.members.iter().try_fold(1, |most: u64, member| Some(most.max(member.required_alignment()?)))
            }
            Contents::Scalar if is_complex => size.map(|size| size.div_ceil(2)),
            Contents::Scalar | Contents::Pointer { .. } => whole,
            Contents::Opaque => None,
        }
    }

    fn definition(&self) -> Definition {
        let tag = self.die.name();
        let opens_arguments = if self.language == Some(Language::Go) { '[' } else { '<' };
        let is_declared_by_user = |child: Die| match child.tag() {
            dw::DW_TAG_member => child.has(dw::DW_AT_declaration),
            dw::DW_TAG_inheritance => true,
            _ => child.name().is_some() && !child.has(dw::DW_AT_artificial),
        };
        Definition {
            typedef: self.own_typedef(),
            is_class: self.die.tag() == dw::DW_TAG_class_type,
            access: self.die.access(),
            is_generic: tag.as_ref().is_some_and(|tag| tag.contains(opens_arguments)),
            // Rust's methods are listed in their type too, but the source has them elsewhere.
            has_other_declarations: self.language == Some(Language::Cpp)
                && self.die.children().take(MAX_CHILDREN).any(is_declared_by_user),
            tag,
        }
    }

    /// The first typedef of this record that follows the start of its definition, in the same file. C may repeat a
    /// typedef, so one that is really a statement of its own does no harm. In C++ that may belong to another class, so
    /// it has to come right after the last member.
    fn own_typedef(&self) -> Option<String> {
        let place = self.die.place()?;
        let unit = self.die.unit;
        let last_member =
            || self.die.children().take(MAX_CHILDREN).filter_map(|child| child.place()).map(|own| own.line).max();
        let is_near = |line: u32| {
            self.language != Some(Language::Cpp) || last_member().is_some_and(|last| line.saturating_sub(last) <= 1)
        };
        let typedefs = unit.index().typedefs_of(self.die.id().offset).filter_map(|offset| unit.die(offset));
        let following = typedefs.filter_map(|typedef| {
            let line = typedef
                .place()
                .filter(|own| own.file == place.file && own.line >= place.line && is_near(own.line))?
                .line;
            Some((line, typedef.name()?))
        });
        following.min().map(|(_, name)| name)
    }
}
