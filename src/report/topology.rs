//! The machine as a tree, in which each socket, cache or core lies inside the one that contains its CPUs.
//!
//! Parts with exactly the same CPUs share a branch. Branches are inserted widest first, each under the branch that
//! contains it. For a compact listing, siblings that differ only in their numbers are then *folded* into one with a
//! count. Sockets, dies, nodes and the outermost caches are never folded. If several of those hold the same parts, the
//! parts are listed once, apart from the tree.

use crate::machine::{Cache, CacheLabel, CpuSet, Grouping, Scope, Scopes, Topology};
use crate::sorting::{OrderBy, SortedMap};

pub struct TopologyReport<'a> {
    pub model: Option<&'a str>,
    pub cpu_id: Option<String>,
    pub topology: &'a Topology,
}

#[derive(Clone, Copy, Debug)]
pub enum Component<'a> {
    Scope(Scope),
    Cache(&'a Cache),
    /// A core. On a hybrid machine, it has the name of the PMU for its kind of core.
    Core(Option<&'a str>),
}

/// The parts that have exactly these CPUs.
#[derive(Debug)]
pub struct Branch<'a> {
    pub parts: Vec<Component<'a>>,
    pub cpus: CpuSet,
    /// How many identical siblings were folded into this branch, and the CPUs of them all.
    pub copies: (usize, CpuSet),
    pub children: Vec<Branch<'a>>,
}

/// The parts that many branches of the tree would each list.
pub struct Repeated<'a> {
    /// The innermost part of such a branch, such as an L3.
    pub holder: Component<'a>,
    pub contents: Vec<Branch<'a>>,
    /// How many branches hold these parts, and whether some that are like them hold others.
    pub count: usize,
    pub has_exceptions: bool,
}

impl<'a> TopologyReport<'a> {
    pub fn domains(&self, grouping: Grouping) -> SortedMap<Scope, CpuSet> {
        Scopes::new(self.topology, grouping, CacheLabel::FirstCpu).map(|scopes| scopes.members()).unwrap_or_default()
    }

    pub fn core_kind(&self, cpu: u32) -> Option<&'a str> {
        self.topology.core_kinds.iter().find(|kind| kind.cpus.contains(cpu)).map(|kind| kind.pmu.as_str())
    }

    /// Returns one cache of each level, type and geometry, with the number of such caches.
    pub fn cache_designs(&self) -> Vec<(&'a Cache, usize)> {
        let mut designs = SortedMap::new();
        for cache in &self.topology.caches {
            designs.entry((cache.level, cache.kind, cache.geometry)).or_insert((cache, 0)).1 += 1;
        }
        designs.into_values().collect()
    }

    /// Lists the parts, outermost first. Dies, nodes and clusters are left out if they do not divide the machine
    /// further.
    fn parts(&self) -> Vec<(Component<'a>, CpuSet)> {
        let [sockets, dies, nodes, clusters, cores] =
            [Grouping::Socket, Grouping::Die, Grouping::Node, Grouping::Cluster, Grouping::Core]
                .map(|grouping| self.domains(grouping));
        let shown = [
            true,
            dies.len() > sockets.len(),
            nodes.len() > 1,
            clusters.len() > dies.len() && clusters.len() < cores.len(),
        ];
        let scopes = [sockets, dies, nodes, clusters]
            .into_iter()
            .zip(shown)
            .filter(|(_, shown)| *shown)
            .flat_map(|(scopes, _)| scopes);
        let mut caches: Vec<&Cache> = self.topology.caches.iter().collect();
        caches.order_by_key(|cache| std::cmp::Reverse(cache.level));
        let cores =
            cores.into_values().map(|cpus| (Component::Core(cpus.first().and_then(|cpu| self.core_kind(cpu))), cpus));
        let caches = caches.into_iter().map(|cache| (Component::Cache(cache), cache.cpus.clone()));
        scopes.map(|(scope, cpus)| (Component::Scope(scope), cpus)).chain(caches).chain(cores).collect()
    }

    /// Returns the name of the CPU model.
    pub fn name(&self) -> Option<String> {
        self.model.map(str::to_owned).or(self.cpu_id.as_ref().map(|id| format!("CPU model {id}")))
    }

    /// Returns the folded tree, and the contents that were taken out of it because they are repeated.
    pub fn tree(&self) -> (Vec<Branch<'a>>, Option<Repeated<'a>>) {
        let named_level = self.topology.caches.iter().map(|cache| cache.level).max().unwrap_or(0).min(3);
        let mut tree = fold(self.unfolded(), named_level);
        let repeated = take_repeated(&mut tree, named_level);
        (tree, repeated)
    }

    /// Returns the tree without folding identical siblings.
    pub fn unfolded(&self) -> Vec<Branch<'a>> {
        let mut by_cpus: SortedMap<CpuSet, Vec<Component>> = SortedMap::default();
        self.parts().into_iter().for_each(|(part, cpus)| by_cpus.entry(cpus).or_default().push(part));
        let mut widest_first: Vec<_> = by_cpus.into_iter().collect();
        widest_first.order_by(|(left, _), (right, _)| right.len().cmp(&left.len()).then(left.cmp(right)));
        let mut roots = Vec::new();
        for (cpus, parts) in widest_first {
            insert(&mut roots, Branch { parts, copies: (1, cpus.clone()), cpus, children: Vec::new() });
        }
        sort(&mut roots);
        roots
    }
}

fn insert<'a>(siblings: &mut Vec<Branch<'a>>, branch: Branch<'a>) {
    match siblings.iter_mut().find(|sibling| branch.cpus.iter().all(|cpu| sibling.cpus.contains(cpu))) {
        Some(parent) => insert(&mut parent.children, branch),
        None => siblings.push(branch),
    }
}

fn sort(siblings: &mut [Branch]) {
    siblings.order_by_key(|branch| branch.cpus.first());
    siblings.iter_mut().for_each(|branch| sort(&mut branch.children));
}

impl Branch<'_> {
    /// Returns a key that is equal for branches which differ only in their numbers, or `None` for a branch that must
    /// not be folded.
    fn shape(&self, named_level: u8) -> Option<String> {
        let part_shape = |part: &Component| match part {
            Component::Cache(cache) => {
                (cache.level < named_level).then(|| format!("{} {:?}", cache.short_name(), cache.geometry.size))
            }
            Component::Scope(scope) => matches!(scope, Scope::Cluster { .. }).then(|| "cluster".to_owned()),
            Component::Core(kind) => Some(format!("core {kind:?}")),
        };
        let parts: Vec<String> = self.parts.iter().map(part_shape).collect::<Option<_>>()?;
        let children: Vec<_> = self
            .children
            .iter()
            .map(|child| Some((child.copies.0, child.shape(named_level)?)))
            .collect::<Option<_>>()?;
        Some(format!("{} {parts:?} {children:?}", self.cpus.len()))
    }
}

fn fold(siblings: Vec<Branch>, named_level: u8) -> Vec<Branch> {
    let mut folded: Vec<(Option<String>, Branch)> = Vec::new();
    for mut branch in siblings {
        branch.children = fold(branch.children, named_level);
        let shape = branch.shape(named_level);
        match folded.iter_mut().find(|(known, _)| shape.is_some() && *known == shape) {
            Some((_, Branch { copies: (count, cpus), .. })) => {
                (*count, *cpus) = (*count + 1, cpus.iter().chain(branch.cpus.iter()).collect())
            }
            None => folded.push((shape, branch)),
        }
    }
    folded.into_iter().map(|(_, branch)| branch).collect()
}

/// Finds the innermost branches that are never folded, each with a key that is equal for those with like contents.
fn holders<'t, 'a>(branches: &'t mut [Branch<'a>], named_level: u8, found: &mut Vec<(String, &'t mut Branch<'a>)>) {
    for branch in branches.iter_mut().filter(|branch| branch.shape(named_level).is_none()) {
        let child_key = |child: &Branch| Some(format!("{} {};", child.copies.0, child.shape(named_level)?));
        match branch.children.iter().map(child_key).collect::<Option<String>>() {
            Some(key) => found.push((key, branch)),
            None => holders(&mut branch.children, named_level, found),
        }
    }
}

/// Takes the commonest contents out of the tree, if that makes it shorter.
fn take_repeated<'a>(tree: &mut [Branch<'a>], named_level: u8) -> Option<Repeated<'a>> {
    const LEAST_COUNT: usize = 4;
    let mut all = Vec::new();
    holders(tree, named_level, &mut all);
    let count_of = |key: &String| all.iter().filter(|(other, _)| other == key).count();
    let (count, key) = all.iter().map(|(key, _)| (count_of(key), key.clone())).max()?;
    if count < LEAST_COUNT || key.is_empty() {
        return None;
    }
    let has_exceptions = count < all.len();
    let alike = all.into_iter().filter(|(other, _)| *other == key);
    let taken = alike.map(|(_, branch)| (branch.parts.last().copied(), std::mem::take(&mut branch.children)));
    let (holder, contents) = taken.reduce(|first, _| first)?;
    Some(Repeated { holder: holder?, contents, count, has_exceptions })
}
