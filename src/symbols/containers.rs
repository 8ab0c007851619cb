//! Knows the standard libraries' containers, so that their insides can be named in the user's terms.
//!
//! Debug information describes a `std::map` as a `_Rb_tree` that points to a `_Rb_tree_node_base`. The user thinks of
//! a map and its nodes. Everything here goes by the names of types and members, which the libraries have kept for
//! many years because their binary interfaces depend on them.

/// The types that point to the first of many elements, by the starts of their names.
const SEQUENCES: [&str; 15] = [
    "vector<",
    "span<",
    "valarray<",
    "basic_string<",
    "basic_string_view<",
    "__normal_iterator<",
    "_Deque_iterator<",
    "Vec<",
    "VecDeque<",
    "Iter<",
    "IterMut<",
    "&[",
    "&mut [",
    "alloc::boxed::Box<[",
    "[]",
];

/// The types whose own bytes only say where their elements are and how many there are.
const WITH_HEADER: [&str; 18] = [
    "vector<",
    "deque<",
    "basic_string<",
    "list<",
    "forward_list<",
    "map<",
    "set<",
    "multimap<",
    "multiset<",
    "unordered_",
    "Vec<",
    "VecDeque<",
    "String",
    "HashMap<",
    "HashSet<",
    "BTreeMap<",
    "BTreeSet<",
    "[]",
];

/// The template arguments that users leave to their defaults.
const DEFAULT_ARGUMENTS: [&str; 8] =
    ["allocator<", "default_delete<", "less<", "hash<", "equal_to<", "char_traits<", "RandomState", "Global"];

/// One kind of linked node in the C++ library.
pub struct NodeKind {
    /// The base class that holds the links. Most pointers to a node have this type.
    pub base: &'static str,
    /// The whole node, which has the stored value's type as its first argument.
    pub node: &'static str,
    /// The containers and iterators that point to such nodes, each with the position of that type among its arguments.
    pub holders: &'static [(&'static str, usize)],
    /// The container's name if it stores pairs of keys and values, and if it does not.
    names: [&'static str; 2],
}

pub const TREE_NODE_BASE: &str = "_Rb_tree_node_base";

pub const NODE_KINDS: [NodeKind; 4] = [
    NodeKind {
        base: TREE_NODE_BASE,
        node: "_Rb_tree_node<",
        holders: &[("_Rb_tree<", 1), ("_Rb_tree_iterator<", 0), ("_Rb_tree_const_iterator<", 0)],
        names: ["map", "set"],
    },
    NodeKind {
        base: "_Hash_node_base",
        node: "_Hash_node<",
        holders: &[("_Hashtable<", 1)],
        names: ["unordered_map", "unordered_set"],
    },
    NodeKind {
        base: "_List_node_base",
        node: "_List_node<",
        holders: &[("_List_base<", 0), ("_List_iterator<", 0), ("_List_const_iterator<", 0)],
        names: ["list", "list"],
    },
    NodeKind {
        base: "_Fwd_list_node_base",
        node: "_Fwd_list_node<",
        holders: &[("_Fwd_list_base<", 0), ("_Fwd_list_iterator<", 0), ("_Fwd_list_const_iterator<", 0)],
        names: ["forward_list", "forward_list"],
    },
];

pub fn is_sequence(name: &str) -> bool {
    SEQUENCES.iter().any(|start| name.starts_with(start))
        || name == "string"
        || ["unique_ptr<", "shared_ptr<"].iter().any(|start| name.starts_with(start))
            && arguments(name).first().is_some_and(|target| target.ends_with("[]"))
}

pub fn has_header(name: &str) -> bool {
    WITH_HEADER.iter().any(|start| name.starts_with(start))
}

/// Whether a type is a tuple or a pair, whose name says little about what it is for.
pub fn is_tuple(name: &str) -> bool {
    name.starts_with('(') || name.starts_with("pair<")
}

/// Whether a type declares bytes, but really holds a value of its first argument's type.
pub fn is_raw_storage(name: &str) -> bool {
    name.starts_with("__aligned_membuf<") || name.starts_with("__aligned_buffer<")
}

/// Splits the arguments of a generic type's name at their commas.
fn arguments(name: &str) -> Vec<&str> {
    let Some(list) = name.split_once('<').and_then(|(_, rest)| rest.strip_suffix('>')) else { return Vec::new() };
    let mut depth = 0;
    let is_separator = |letter: char| {
        depth += i32::from("<([".contains(letter)) - i32::from(">)]".contains(letter));
        letter == ',' && depth == 0
    };
    list.split(is_separator).map(str::trim).collect()
}

/// Spells a library's type as the user would: `vector<long>` for `vector<long int, allocator<long int> >`. GCC and
/// Clang spell integers differently, and the result is the same for both.
pub fn spelled(name: &str) -> String {
    spelled_within(name, 0)
}

fn spelled_within(name: &str, depth: usize) -> String {
    const MAX_DEPTH: usize = 8;
    let all = arguments(name);
    let Some((template, _)) = name.split_once('<').filter(|_| !all.is_empty() && depth < MAX_DEPTH) else {
        return match name {
            "long int" | "short int" | "long long int" => name.trim_end_matches(" int").to_owned(),
            _ => name.strip_suffix(" unsigned int").map_or(name.to_owned(), |width| format!("unsigned {width}")),
        };
    };
    let is_chosen = |argument: &&str| !DEFAULT_ARGUMENTS.iter().any(|start| argument.starts_with(start));
    let chosen: Vec<String> = all.into_iter().filter(is_chosen).map(|it| spelled_within(it, depth + 1)).collect();
    format!("{template}<{}>", chosen.join(", ")).replace("basic_string<char>", "string")
}

/// Returns the types of the key and the value, as `int, Route`, if a type is that of a C++ map's entries.
fn key_and_value(name: &str) -> Option<String> {
    let [key, value] = arguments(name)[..] else { return None };
    let key = key.strip_prefix("const ").or_else(|| key.strip_suffix("const")).filter(|_| name.starts_with("pair<"))?;
    Some(format!("{}, {}", spelled(key.trim()), spelled(value)))
}

/// Names a block that a library allocates for the user's data: a node of a container, or a value with its reference
/// counts. Returns `None` for any other type.
pub fn block_name(name: &str) -> Option<String> {
    if let Some(kind) = NODE_KINDS.iter().find(|kind| name == kind.base || name.starts_with(kind.node)) {
        let [map, other] = kind.names;
        return Some(match arguments(name).first() {
            None => format!("{map}::node"),
            Some(stored) => match key_and_value(stored).filter(|_| map != other) {
                Some(types) => format!("{map}<{types}>::node"),
                None => format!("{other}<{}>::node", spelled(stored)),
            },
        });
    }
    let (template, _) = name.split_once('<')?;
    let with_arguments = |container: &str| spelled(&name.replacen(template, container, 1));
    Some(match template {
        "pair" => format!("entry<{}>", key_and_value(name)?),
        "_Sp_counted_base" => "shared_ptr".to_owned(),
        "ArcInner" => with_arguments("Arc"),
        "RcInner" | "RcBox" => with_arguments("Rc"),
        "LeafNode" | "InternalNode" => with_arguments("BTreeMap") + "::node",
        "Node" => with_arguments("LinkedList") + "::node",
        _ => return None,
    })
}

/// The plain name of a member of such a block. Returns `None` for one that only wraps others.
pub fn block_member(member: &str) -> Option<&str> {
    Some(match member {
        "_M_left" | "_M_right" | "_M_parent" | "_M_color" | "_M_next" | "_M_prev" | "_M_use_count"
        | "_M_weak_count" => &member["_M_".len()..],
        "_M_nxt" => "next",
        "_M_hash_code" => "hash",
        "first" => "key",
        "_M_storage" | "second" | "element" => "value",
        "vals" => "values",
        "strong" | "weak" | "keys" | "edges" | "parent" | "parent_idx" | "len" | "next" | "prev" => member,
        _ => return None,
    })
}

/// The plain name of a container's member that points to its own bookkeeping, and not to the user's elements.
pub fn table_name(owner: &str, member: &str) -> Option<&'static str> {
    match member {
        "_M_buckets" => Some("buckets"),
        "_M_map" | "_M_node" if owner.starts_with("_Deque_") => Some("blocks"),
        "ctrl" if owner == "RawTableInner" => Some("control"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_compilers_spellings_give_one_name() {
        for name in [
            "vector<vector<long unsigned int, allocator<long unsigned int> >, allocator<vector<long unsigned int> > >",
            "vector<vector<unsigned long, allocator<unsigned long> >, allocator<vector<unsigned long> > >",
        ] {
            assert_eq!(spelled(name), "vector<vector<unsigned long>>");
        }
        for name in ["_Rb_tree_node<pair<long int const, Route> >", "_Rb_tree_node<pair<const long, Route> >"] {
            assert_eq!(block_name(name).as_deref(), Some("map<long, Route>::node"));
        }
    }

    #[test]
    fn rusts_trees_go_by_their_public_names() {
        assert_eq!(block_name("LeafNode<u64, Route>").as_deref(), Some("BTreeMap<u64, Route>::node"));
        assert!(has_header("BTreeMap<u64, Route, Global>") && has_header("BTreeSet<u64, Global>"));
    }

    #[test]
    fn names_that_do_not_balance_are_left_alone() {
        for name in ["vector<", "pair<>", ">a<", "_List_node<"] {
            assert_eq!(spelled(name), name);
        }
        assert_eq!(block_name("pair<int, long>"), None);
    }
}
