//! Groups the members of a struct by who writes them.
//!
//! Each member joins the first section in which it clashes with nobody. A member at which no sample was seen stays
//! behind the one that it follows now, so a struct whose groups do not alternate keeps its order, and with it the meaning
//! of its positional initialisers.

use super::parting::UsedMember;
use crate::analysis::advice::{Plan, Struct};

pub fn by_writer(members: &[UsedMember]) -> Vec<Vec<&UsedMember>> {
    let mut sections: Vec<Vec<&UsedMember>> = Vec::new();
    let can_tell = members.iter().any(|one| members.iter().any(|other| one.users.clash(&other.users)));
    for member in members {
        let fits =
            |section: &&mut Vec<&UsedMember>| can_tell && section.iter().all(|own| !own.users.clash(&member.users));
        match sections.iter_mut().find(fits) {
            Some(section) => section.push(member),
            None => sections.push(vec![member]),
        }
    }
    sections
}

/// `None` if a base class is among the members to be moved.
pub fn plan(of: &Struct<'_>, sections: &[Vec<&UsedMember>], is_isolated: bool, line_size: u64) -> Option<Plan> {
    let section_of =
        |index| sections.iter().position(|section| section.iter().any(|member| member.index == Some(index)));
    let fields = of.fields();
    // Conflicts with a base class are parted by aligning the first of the class's own members.
    let is_first_fixed =
        sections.first()?.iter().all(|member| member.index.is_some_and(|index| !fields.contains(&index)));
    let is_movable = |member: &&UsedMember| member.index.is_some_and(|index| fields.contains(&index));
    sections[1..].iter().flatten().all(is_movable).then_some(())?;
    let mut planned = vec![Vec::new(); sections.len()];
    let mut current = usize::from(is_first_fixed).min(sections.len() - 1);
    for index in of.fields_by_offset() {
        current = section_of(index).unwrap_or(current);
        // Nothing may follow a flexible array.
        let is_flexible = of.members[index].layout.size.is_none();
        planned[if is_flexible && section_of(index).is_none() { sections.len() - 1 } else { current }].push(index);
    }
    let ends_flexibly =
        |section: &Vec<usize>| section.last().is_some_and(|&index| of.members[index].layout.size.is_none());
    if let Some(position) = planned.iter().position(ends_flexibly) {
        planned[position..].rotate_left(1);
    }
    Some(Plan { sections: planned, alignment: is_isolated.then_some(line_size), is_isolated, ..Plan::default() })
}
