//! Works out what has to be separated on a falsely shared cache line.
//!
//! The analysis has divided the line's bytes into groups that threads use together. For each two accesses in groups that
//! clash, their trails are compared. The first hop at which they differ says what kind of thing lies between them: two
//! members of one struct, two elements of an array, two variables, or two objects that were allocated side by side.
//!
//! One change often settles several pairs. Aligning an array's elements also parts the array from its neighbours, so
//! those pairs need no remedy of their own.

use std::sync::Arc;

use super::trail::{Hop, Known, Trail, own_struct};
use crate::analysis::advice;
use crate::field_path::Step;
use crate::report::findings::{ByteGroup, Finding, LineAccess, Region};
use crate::sorting::SortedSet;
use crate::symbols::{Layout, Place};

/// The most accesses of one line that are compared with each other.
const MAX_PARTIES: usize = 128;

/// Who uses some bytes.
#[derive(Clone, Debug, Default)]
pub struct Users {
    pub tids: SortedSet<u32>,
    pub writers: SortedSet<u32>,
    /// The groups that they are in, each by the address of its cache line and its number there.
    pub groups: SortedSet<(u64, usize)>,
}

impl Users {
    /// Whether a cache line with both would move between cores more than one with either alone.
    pub fn clash(&self, other: &Self) -> bool {
        let is_only_read = self.writers.is_empty() && other.writers.is_empty();
        let is_one_thread = self.tids.len() == 1 && self.tids == other.tids;
        self.groups.is_disjoint(&other.groups) && !is_only_read && !is_one_thread
    }

    pub fn add(&mut self, other: &Self) {
        self.tids.extend(&other.tids);
        self.writers.extend(&other.writers);
        self.groups.extend(&other.groups);
    }
}

/// An access, as one side of a conflict.
pub struct Party<'a> {
    pub access: &'a LineAccess,
    pub users: Users,
    /// `None` if the bytes have no name.
    pub trail: Option<Trail>,
}

/// A member of a struct that takes part in a conflict.
#[derive(Clone)]
pub struct UsedMember {
    pub name: String,
    /// Its position in the struct, if that is known.
    pub index: Option<usize>,
    pub users: Users,
}

#[derive(Clone)]
pub enum Remedy {
    /// Regroup the members of the struct of this hop. `is_isolated` asks that its objects be kept apart as well.
    Members { owner: Hop, members: Vec<UsedMember>, is_isolated: bool },
    /// Give each element of the array of this hop a cache line of its own.
    Elements(Hop),
    /// Give each object of one type a cache line of its own.
    Objects { name: String, layout: Option<Arc<Layout>> },
    /// Part a reference count from the value that it counts. `counter` is `Arc`, say.
    Count { counter: String, value: Option<Arc<Layout>> },
    /// Give each of these variables a cache line of its own.
    Variables(Vec<(String, Option<Place>)>),
    /// The names do not say what lies between the accesses.
    Unnamed,
}

fn is_same_type(one: &Option<Arc<Layout>>, other: &Option<Arc<Layout>>) -> bool {
    one.as_ref().zip(other.as_ref()).is_some_and(|(one, other)| advice::is_same_type(one, other))
}

pub fn is_same_holder(one: &Hop, other: &Hop) -> bool {
    is_same_type(&one.layout, &other.layout)
        || one.layout.is_none() && other.layout.is_none() && one.holder == other.holder
}

pub fn parties<'a>(finding: &'a Finding, known: &[Known]) -> Vec<Party<'a>> {
    let users = |number: usize, group: &ByteGroup| Users {
        tids: group.tids.iter().copied().collect(),
        writers: group.writers.iter().copied().collect(),
        groups: [(finding.address, number)].into(),
    };
    let mut seen = SortedSet::new();
    let distinct =
        finding.accesses.iter().filter(|access| seen.insert((access.offset, &access.field))).take(MAX_PARTIES);
    let party = |access: &'a LineAccess| {
        let (number, group) = finding.groups.iter().enumerate().find(|(_, group)| group.contains(access.offset))?;
        Some(Party {
            access,
            users: users(number, group),
            trail: access.field.as_ref().map(|path| Trail::of(path, known)),
        })
    };
    distinct.filter_map(party).collect()
}

/// The name of the library type whose reference count a party touches, such as `Arc`.
pub fn counter(party: &Party<'_>) -> Option<String> {
    let path = party.access.field.as_ref()?;
    let name = path.name.split('<').next().filter(|name| ["Arc", "shared_ptr"].contains(name))?;
    path.members()
        .any(|member| ["strong", "weak", "use_count", "weak_count"].contains(&member))
        .then(|| name.to_owned())
}

/// For two accesses that are not in one object.
fn between_objects(parties: [&Party<'_>; 2], region: Region) -> Remedy {
    let trails = || parties.into_iter().filter_map(|party| party.trail.as_ref());
    let own = |trail: &Trail| trail.root_layout.as_ref().and_then(own_struct).cloned();
    if let [Some(counter), None] | [None, Some(counter)] = parties.map(counter) {
        let value = parties
            .into_iter()
            .filter(|party| self::counter(party).is_none())
            .find_map(|party| own(party.trail.as_ref()?));
        return Remedy::Count { counter, value };
    }
    // Of two objects on the heap, it is enough to align one. The one that is written is the better choice.
    let rank =
        |party: &&Party| party.trail.as_ref().map(|trail| (own(trail).is_some(), !party.users.writers.is_empty()));
    match parties.into_iter().max_by_key(rank).and_then(|party| party.trail.as_ref()) {
        None => Remedy::Unnamed,
        Some(_) if matches!(region, Region::Global | Region::Stack) => {
            let variables: Vec<_> = trails()
                .filter(|trail| !trail.is_capture)
                .map(|trail| (trail.root.clone(), trail.place.clone()))
                .collect();
            if variables.is_empty() { Remedy::Unnamed } else { Remedy::Variables(variables) }
        }
        Some(trail) => match trail.hops.first().filter(|hop| matches!(hop.step, Step::Index(_))) {
            Some(array) => Remedy::Elements(array.clone()),
            None => Remedy::Objects { name: trail.root.clone(), layout: trail.root_layout.clone() },
        },
    }
}

/// Whether two members of one object can hold bytes that lie `distance` apart.
fn can_be_one_object(near: &Hop, far: &Hop, distance: u64) -> bool {
    let bytes = |hop: &Hop| {
        let member = hop.layout.as_ref()?.record()?.members.get(hop.member?)?;
        Some((i128::from(member.offset), i128::from(member.offset) + i128::from(member.layout.size?)))
    };
    let is_possible = |((near_start, near_end), (far_start, far_end)): ((i128, i128), (i128, i128))| {
        (far_start - near_end + 1..far_end - near_start).contains(&i128::from(distance))
    };
    bytes(near).zip(bytes(far)).is_none_or(is_possible)
}

fn used_member(hop: &Hop, party: &Party<'_>) -> UsedMember {
    // A base class or an anonymous union goes by the member that was accessed in it.
    let name = match &hop.step {
        Step::Member(name) if !name.starts_with('#') => name.as_str(),
        _ => party.access.field.as_ref().and_then(|path| path.members().last()).unwrap_or_default(),
    };
    UsedMember { name: name.to_owned(), index: hop.member, users: party.users.clone() }
}

/// `near` is the access with the lower offset.
fn between(near: &Party<'_>, far: &Party<'_>, region: Region) -> Remedy {
    let trails = near.trail.as_ref().zip(far.trail.as_ref()).filter(|(one, other)| one.root == other.root);
    let Some((one, other)) = trails else { return between_objects([near, far], region) };
    let distance = far.access.offset - near.access.offset;
    let mut is_one_object = one.leaf.as_ref().and_then(|leaf| leaf.size).is_some_and(|size| distance < size);
    let mut unknown_index = None;
    for (own, theirs) in one.hops.iter().zip(&other.hops) {
        match (&own.step, &theirs.step) {
            (Step::Index(Some(index)), Step::Index(Some(other))) if index != other => {
                return Remedy::Elements(theirs.clone());
            }
            (Step::Index(None), _) | (_, Step::Index(None)) => unknown_index = Some(theirs),
            (Step::Offset(_), _) | (_, Step::Offset(_)) => return Remedy::Unnamed,
            (step, other) if step == other => {}
            _ if can_be_one_object(own, theirs, distance) => {
                let members = vec![used_member(own, near), used_member(theirs, far)];
                return Remedy::Members { owner: theirs.clone(), members, is_isolated: false };
            }
            _ => {
                is_one_object = false;
                break;
            }
        }
    }
    // The parts of a library's type, such as a vector's header, have no members that the user could move.
    let is_in_library_type =
        one.leaf.as_ref().is_some_and(|leaf| leaf.record().is_some_and(|record| record.is_library));
    match unknown_index {
        Some(array) => Remedy::Elements(array.clone()),
        None if region == Region::Global || is_one_object && !is_in_library_type => Remedy::Unnamed,
        None => Remedy::Objects { name: other.root.clone(), layout: other.root_layout.clone() },
    }
}

impl Remedy {
    /// Whether this remedy gives cache lines of their own to an object that holds one of the two parties and not the
    /// other.
    fn parts(&self, parties: [&Party<'_>; 2]) -> bool {
        let holds = |party: &Party| {
            party.trail.as_ref().is_some_and(|trail| match self {
                Self::Elements(array) => {
                    trail.hops.iter().any(|hop| hop.member.is_none() && hop.holder == array.holder)
                }
                Self::Objects { name, .. } => trail.root == *name,
                Self::Count { value, .. } => is_same_type(value, &trail.root_layout),
                _ => false,
            })
        };
        holds(parties[0]) != holds(parties[1])
    }

    /// Takes in another remedy if it is about the same thing.
    fn absorbs(&mut self, other: &Self) -> bool {
        match (self, other) {
            (Self::Members { owner, members, .. }, Self::Members { owner: other, members: more, .. })
                if is_same_holder(owner, other) =>
            {
                add_members(members, more);
            }
            (
                Self::Members { owner, is_isolated, .. },
                Self::Elements(Hop { layout, .. }) | Self::Objects { layout, .. },
            ) if is_same_type(&owner.layout, layout) => {
                *is_isolated = true;
            }
            (Self::Variables(names), Self::Variables(more)) => {
                more.iter().for_each(|name| names.extend((!names.contains(name)).then(|| name.clone())));
            }
            (Self::Elements(one), Self::Elements(other)) => return one.holder == other.holder,
            (Self::Objects { name, .. }, Self::Objects { name: other, .. }) => return name == other,
            (Self::Count { .. }, Self::Count { .. }) | (_, Self::Unnamed) => {}
            _ => return false,
        }
        true
    }
}

pub fn add_members(members: &mut Vec<UsedMember>, more: &[UsedMember]) {
    for new in more {
        match members
            .iter_mut()
            .find(|own| if new.index.is_some() { own.index == new.index } else { own.name == new.name })
        {
            Some(own) => own.users.add(&new.users),
            None => members.push(new.clone()),
        }
    }
}

/// Returns at least one remedy. `can_align` is false for a language in which padding after an object does nothing for
/// what lies before it.
pub fn remedies(parties: &[Party<'_>], region: Region, can_align: bool) -> Vec<Remedy> {
    let pairs = parties.iter().flat_map(|near| parties.iter().map(move |far| [near, far]));
    let pairs = pairs.filter(|[near, far]| near.access.offset < far.access.offset);
    let mut clashing: Vec<_> = pairs.clone().filter(|[near, far]| near.users.clash(&far.users)).collect();
    if clashing.is_empty() {
        // The groups do not tell the users apart, so each written field is taken to have a user of its own.
        clashing.extend(pairs.filter(|pair| pair.iter().any(|party| !party.users.writers.is_empty())));
    }
    let found: Vec<(Remedy, [&Party; 2])> =
        clashing.into_iter().map(|pair| (between(pair[0], pair[1], region), pair)).collect();
    // Conflicts among the elements of one array come first, since aligning those settles the most.
    let is_within_one_kind =
        |pair: &[&Party; 2]| pair[0].trail.as_ref().map(|own| &own.root) == pair[1].trail.as_ref().map(|own| &own.root);
    let rank = |(remedy, pair): &(Remedy, [&Party; 2])| match remedy {
        Remedy::Count { .. } => 0,
        Remedy::Elements(_) | Remedy::Objects { .. } if is_within_one_kind(pair) => 1,
        Remedy::Members { .. } => 2,
        Remedy::Unnamed => 4,
        _ => 3,
    };
    let mut remedies: Vec<Remedy> = Vec::new();
    for (remedy, pair) in (0..=4).flat_map(|turn| found.iter().filter(move |own| rank(own) == turn)) {
        let is_regrouped = |earlier: &Remedy| matches!(earlier, Remedy::Members { .. }) && !is_within_one_kind(pair);
        if can_align && remedies.iter().any(|earlier| earlier.parts(*pair) || is_regrouped(earlier))
            || remedies.iter_mut().any(|earlier| earlier.absorbs(remedy))
        {
            continue;
        }
        let mut remedy = remedy.clone();
        remedies.retain(|earlier| !remedy.absorbs(earlier));
        remedies.push(remedy);
    }
    remedies.extend(remedies.is_empty().then_some(Remedy::Unnamed));
    remedies
}
