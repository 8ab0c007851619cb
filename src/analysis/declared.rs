//! Says where a sampled field is declared, which is where a pull request should show its finding.

use crate::report::findings::Declared;
use crate::symbols::{Layout, Place, own_member_at};

fn path_and_line(place: &Place) -> (String, u32) {
    (place.file.to_string(), place.line)
}

/// The innermost member of the user's own that holds a byte of an object.
pub fn declared_member(layout: &Layout, offset: u64) -> Option<Declared> {
    let (owner, member) = own_member_at(layout, offset)?;
    let place = member.source.place.as_ref().or(owner.source.place.as_ref()).map(path_and_line);
    Some(Declared { place, member: owner.name.clone().zip(member.name.clone()) })
}

pub fn declared_variable(place: &Place) -> Declared {
    Declared { place: Some(path_and_line(place)), member: None }
}
