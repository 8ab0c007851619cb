//! Says what to change for each pattern, in the terms of the program's language.

mod java;

use super::clusters::Cluster;
use super::diagnosis::Diagnosis;
use super::naming::{DataName, Place};
use crate::disasm::walk::Motion;
use crate::report::first_few;
use crate::report::locality::{Caches, FieldAccess, Pattern};
use crate::symbols::{Contents, Language};

/// Above this, misses of the TLB add much to the wait for a random access.
const HUGE_PAGES_FROM: u64 = 16 << 20;

/// What a finding is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub name: &'a DataName,
    pub place: &'a Place,
    pub accesses: &'a [FieldAccess],
    pub cluster: &'a Cluster<'a>,
    pub diagnosis: &'a Diagnosis,
    pub caches: Caches,
}

pub fn language_name(language: Language) -> &'static str {
    match language {
        Language::C => "C",
        Language::Cpp => "C++",
        Language::Rust => "Rust",
        Language::Go => "Go",
        Language::Java => "Java",
    }
}

/// The container of a library that an access is inside.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Container {
    HashTable,
    Tree,
    List,
}

impl Subject<'_> {
    /// The members that some of the accesses touch, as in "`price`, `state`".
    pub fn members(&self, is_wanted: impl Fn(&FieldAccess) -> bool) -> Option<String> {
        let mut names: Vec<String> = Vec::new();
        for field in self.accesses.iter().filter(|access| is_wanted(access)).filter_map(|access| access.field.as_ref())
        {
            let name = format!("`{}`", field.members().next().map_or_else(|| field.to_string(), str::to_owned));
            names.extend(Some(name).filter(|name| !names.contains(name)));
        }
        let last = names.pop()?;
        Some(match names.len() {
            0 => last,
            1..6 => format!("{} and {last}", names.join(", ")),
            _ => first_few(&[names, vec![last]].concat(), 5),
        })
    }

    /// The members in use, or else their offsets.
    fn hot_bytes(&self) -> String {
        let offsets = || {
            let range = |access: &FieldAccess| format!("{}-{}", access.offset, access.offset + access.size - 1);
            format!("bytes {}", first_few(&Vec::from_iter(self.accesses.iter().map(range)), 5))
        };
        self.name.type_name.as_ref().and_then(|_| self.members(|_| true)).unwrap_or_else(offsets)
    }

    fn element(&self) -> String {
        self.name.type_name.as_ref().map_or("the element".to_owned(), |name| format!("`{name}`"))
    }

    fn array(&self) -> String {
        self.name.variable.as_ref().map_or("the array".to_owned(), |name| format!("`{name}`"))
    }

    /// The element is a library's type, whose layout the user cannot change.
    fn is_library_type(&self) -> bool {
        let mut layouts = self.cluster.element.iter().map(|(element, _)| &element.layout.contents);
        layouts.any(|contents| matches!(contents, Contents::Record(record) if record.is_library))
    }

    fn container(&self) -> Option<Container> {
        let library_type = self.name.type_name.as_ref().filter(|_| self.is_library_type());
        let names = [&self.place.site.via, &self.place.site.library_source].into_iter().flatten().chain(library_type);
        let names = names.map(|name| name.to_lowercase()).collect::<Vec<_>>().join(" ");
        let kinds = [
            (Container::HashTable, &["hash", "unordered", "runtime.map"][..]),
            (Container::Tree, &["tree", "map<", "set<"]),
            (Container::List, &["list"]),
        ];
        kinds.into_iter().find(|(_, words)| words.iter().any(|word| names.contains(word))).map(|(kind, _)| kind)
    }
}

pub fn fix(pattern: Pattern, subject: &Subject) -> Option<String> {
    if subject.place.is_in_runtime {
        let fix = "Keep the data in flat arrays of numbers instead of many small objects, and go through them in the \
                   order of their indices.";
        return (pattern != Pattern::Streaming).then(|| fix.to_owned());
    }
    if subject.place.language == Some(Language::Java)
        && let Some(fix) = java::fix(pattern, subject)
    {
        return Some(fix);
    }
    Some(match pattern {
        Pattern::ColdBytes => cold_bytes(subject),
        Pattern::ScatteredFields => scattered_fields(subject),
        Pattern::Straddle => straddle(subject),
        Pattern::Strided => strided(subject),
        Pattern::PointerChase => pointer_chase(subject),
        Pattern::RandomAccess => random_access(subject),
        Pattern::SetConflict => set_conflict(subject),
        Pattern::Streaming => return None,
    })
}

fn cold_bytes(subject: &Subject) -> String {
    let array = match subject.place.language {
        Some(Language::Cpp) => "a `std::vector`",
        Some(Language::Rust) => "a `Vec`",
        Some(Language::Go) => "a slice",
        _ => "an array",
    };
    if subject.name.type_name.is_none() && subject.cluster.element.is_some() {
        return format!(
            "Keep the values that this loop uses side by side, in {array} of their own. If they are a column of {}, \
             store it by columns.",
            subject.array()
        );
    }
    format!(
        "Move {} out of {} into {array} of its own, with the same indices, and make this loop use the new one.",
        subject.hot_bytes(),
        subject.element()
    )
}

fn scattered_fields(subject: &Subject) -> String {
    let order = match subject.place.language {
        Some(Language::Rust) => " Add `#[repr(C)]`, since Rust otherwise chooses the order itself.",
        _ => "",
    };
    format!("Put {} next to each other, at the start of {}.{order}", subject.hot_bytes(), subject.element())
}

fn straddle(subject: &Subject) -> String {
    let (line, element) = (subject.caches.line_size, subject.element());
    let size = subject.diagnosis.element_bytes.filter(|size| !size.is_multiple_of(line) && !line.is_multiple_of(*size));
    let padded = size.map(|size| if size < line { size.next_power_of_two() } else { size.next_multiple_of(line) });
    let alignment = padded.or(subject.diagnosis.element_bytes).unwrap_or(line).min(line);
    let grows = padded.map(|padded| format!(" That pads it to {padded} bytes.")).unwrap_or_default();
    match subject.place.language {
        Some(Language::Cpp) => format!(
            "Declare {element} with `alignas({alignment})`, which `new` and `std::vector` obey from C++17 on.{grows} \
             If you place the elements in a buffer yourself, start them at a multiple of {line}."
        ),
        Some(Language::Rust) => format!("Give {element} `#[repr(align({alignment}))]`.{grows}"),
        Some(Language::Go) => match size.zip(padded) {
            Some((size, padded)) => {
                format!("Pad {element} to {padded} bytes, by ending it with `_ [{}]byte`.", padded - size)
            }
            None => format!(
                "Give the elements a slice of their own, with nothing before them. Go starts a large allocation at a \
                 multiple of {line}."
            ),
        },
        _ => format!(
            "Start {} at a multiple of {line}: allocate it with `aligned_alloc({line}, size)` and put no header before \
             the elements, or declare a static one with `_Alignas({line})`.{}",
            subject.array(),
            padded.map(|padded| format!(" Pad {element} to {padded} bytes too.")).unwrap_or_default()
        ),
    }
}

fn strided(subject: &Subject) -> String {
    let padding =
        if subject.diagnosis.conflict.is_some() { format!(" {}", set_conflict(subject)) } else { String::new() };
    format!(
        "Swap the loops, so that the inner one goes along a row of {}. If another array needs the present order, \
         store one of the two transposed, or work in tiles of about 32 by 32 elements.{padding}",
        subject.array()
    )
}

fn pointer_chase(subject: &Subject) -> String {
    let is_index = subject.name.type_name.is_none() && subject.accesses.iter().all(|access| access.size < 8);
    match (subject.place.language, subject.container()) {
        (Some(Language::Cpp), Some(Container::HashTable)) => {
            "Use a hash table that keeps its entries in one array, such as `absl::flat_hash_map` or \
             `boost::unordered_flat_map`."
        }
        (Some(Language::Cpp), Some(Container::Tree)) => {
            "Use a container with fewer steps in a lookup: a sorted `std::vector` with `std::lower_bound`, a B-tree \
             such as `absl::btree_map`, or a flat hash table if the order does not matter."
        }
        (Some(Language::Cpp), Some(Container::List)) => "Use a `std::vector` or a `std::deque` in place of the list.",
        (Some(Language::Rust), Some(Container::Tree)) => {
            "Use a `HashMap` if the order does not matter, or look the keys up in sorted order."
        }
        (Some(Language::Rust), Some(Container::List)) => "Use a `Vec` or a `VecDeque` in place of the list.",
        _ if is_index => {
            "Number the elements in the order in which the loop visits them, so that each leads to its neighbour. If \
             there are several independent chains, take one step of each in turn, so that their loads overlap."
        }
        (Some(Language::Cpp), _) => {
            "Keep the elements by value in a `std::vector`, in the order in which the loop visits them, or allocate \
             the nodes in that order from a `std::pmr::monotonic_buffer_resource`. For a search tree, use a sorted \
             vector or a B-tree."
        }
        (Some(Language::Rust), _) => {
            "Keep the elements by value in a `Vec`, in the order in which the loop visits them. For a search tree, \
             use a `BTreeMap`, a `HashMap` or a sorted `Vec`."
        }
        (Some(Language::Go), _) => {
            "Keep the elements by value in a slice, in the order in which the loop visits them. For a search tree, \
             use a map, or a sorted slice with `sort.Search`."
        }
        _ => {
            "Keep the elements in one array, in the order in which the loop visits them, or allocate the nodes in \
             that order from one block. For a search tree, use a sorted array, a B-tree or a hash table."
        }
    }
    .to_owned()
}

fn random_access(subject: &Subject) -> String {
    let language = subject.place.language;
    let prefetch = match language {
        Some(Language::C | Language::Cpp) => Some("`__builtin_prefetch(address)`"),
        Some(Language::Rust) => Some("`std::arch::x86_64::_mm_prefetch`, or `prfm` in `asm!` on arm64"),
        _ => None,
    };
    let first = match (subject.container(), subject.cluster.anchor().motion(), prefetch) {
        (Some(Container::HashTable), ..) => {
            "Make the table smaller, with smaller keys and values or by keeping large values elsewhere. If the keys are \
             dense integers, index an array with them."
                .to_owned()
        }
        (_, Some(Motion::Loaded), _) => {
            let by_value = match language {
                Some(Language::Cpp) => ", in a `std::vector<T>` rather than a vector of pointers",
                Some(Language::Rust) => ", in a `Vec<T>` rather than a `Vec<Box<T>>`",
                Some(Language::Go) => ", in a `[]T` rather than a `[]*T`",
                _ => "",
            };
            format!("Keep the objects themselves side by side{by_value}, or allocate them in the order in which they \
                 are used.")
        }
        (.., Some(prefetch)) => format!(
            "Compute each address about 16 iterations ahead, and pass it to {prefetch}. Or sort a batch of the \
             accesses by index, or make the elements smaller."
        ),
        (.., None) => "Sort a batch of the accesses by index, or load a batch in a short loop of its own so that the \
             loads overlap. Smaller elements help too."
            .to_owned(),
    };
    let is_huge = subject.diagnosis.working_set.is_some_and(|set| set.bytes >= HUGE_PAGES_FROM);
    let pages = match language {
        Some(Language::C | Language::Cpp | Language::Rust) if is_huge => {
            " If the memory is not on huge pages yet, try `GLIBC_TUNABLES=glibc.malloc.hugetlb=1`, or \
             `madvise(MADV_HUGEPAGE)`."
        }
        _ => "",
    };
    first + pages
}

fn set_conflict(subject: &Subject) -> String {
    let line = subject.caches.line_size;
    if subject.cluster.is_crowded {
        return format!(
            "Start each of the arrays {line} bytes further into its page than the one before, or split the loop so \
             that it uses at most {} arrays at once.",
            subject.caches.l1_ways
        );
    } else if let Some(name) = &subject.name.type_name {
        let padding = match subject.place.language {
            Some(Language::Rust) => format!("_padding: [u8; {line}]"),
            Some(Language::Go) => format!("_ [{line}]byte"),
            _ => format!("char padding[{line}];"),
        };
        return format!(
            "Lengthen `{name}` by one cache line, with `{padding}`, or move {} to an array of its own.",
            subject.hot_bytes()
        );
    }
    let size = subject.cluster.element.as_ref().and_then(|(element, _)| element.layout.size);
    let elements = size.filter(|size| (1..=line).contains(size)).map(|size| format!(", or {} elements", line / size));
    format!(
        "Lengthen each row of {} by one cache line, which is {line} bytes{}, so that the rows fall in different cache \
         sets.",
        subject.array(),
        elements.unwrap_or_default()
    )
}
