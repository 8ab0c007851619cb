//! Pastes proposed declarations into their programs, and compares the real compilers' offsets with the promised ones.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use object::{Object as _, ObjectSymbol as _};
use tempfile::TempDir;

use super::hot_struct::{self, Change, Usage, Use, Visit};
use super::{Plan, Proposal, Proposer, Struct, present_layout};
use crate::report::declaration::{Form, PartKind, StructAdvice, StructLayout};
use crate::report::findings::Region;
use crate::symbols::source_text::Sources;
use crate::symbols::{Binary, ElfAddress, Layout, Search};

const C: &str = include_str!("../../../tests/programs/layouts/shapes.c");
const CPP: &str = include_str!("../../../tests/programs/layouts/shapes.cc");
const RUST: &str = include_str!("../../../tests/programs/layouts/shapes.rs");
const GO: &str = include_str!("../../../tests/programs/layouts/shapes.go");

/// A program with a variable `all`, which has a member of each type to be tested.
struct Built {
    folder: TempDir,
    file: PathBuf,
    command: &'static str,
    all: Arc<Layout>,
}

impl Built {
    /// `None` if the compiler is missing.
    fn new(command: &'static str, name: &str, source: &str) -> Option<Self> {
        let folder = TempDir::new().unwrap();
        let (file, program) = (folder.path().join(name), folder.path().join("program"));
        std::fs::write(&file, source).unwrap();
        let mut words = command.split(' ');
        let mut compiler = Command::new(words.next().unwrap());
        compiler.args(words).arg("-o").arg(&program).arg(&file).env("GOCACHE", folder.path().join("cache"));
        let Ok(output) = compiler.output() else {
            eprintln!("SKIPPED: `{command}` is not installed");
            return None;
        };
        assert!(output.status.success(), "{}\n{source}", String::from_utf8_lossy(&output.stderr));
        let bytes = std::fs::read(&program).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let address = ["all", "main.all"].iter().find_map(|name| elf.symbol_by_name(name)).unwrap().address();
        let binary = Binary::open(&Search::default(), &program, None, &[]).unwrap();
        let all = binary.variable_at(ElfAddress(address)).unwrap().object.unwrap().layout;
        Some(Self { folder, file, command, all })
    }

    fn member(&self, name: &str) -> &Arc<Layout> {
        fn within<'a>(layout: &'a Layout, name: &str) -> Option<&'a Arc<Layout>> {
            let members = &layout.record()?.members;
            let named = members.iter().find(|member| member.name.as_deref() == Some(name));
            named.map(|member| &member.layout).or_else(|| members.iter().find_map(|own| within(&own.layout, name)))
        }
        within(&self.all, name).unwrap()
    }

    fn propose<T>(&self, has_source: bool, propose: impl FnOnce(&mut Proposer) -> T) -> T {
        let files = Vec::from_iter(has_source.then(|| self.file.display().to_string()));
        propose(&mut Proposer { line_size: 64, sources: &mut Sources::new(&Search::default(), None), files })
    }

    /// Moves every other member to a second cache line, which changes most offsets.
    fn shuffled(&self, name: &str, has_source: bool) -> Option<Proposal> {
        let of = Struct::new(self.member(name), Some((name, None)))?;
        let fields = of.fields();
        let section =
            |parity| fields.iter().copied().filter(|index| (fields[fields.len() - 1] - index) % 2 == parity).collect();
        let plan = Plan { sections: vec![section(1), section(0)], ..Plan::default() };
        self.propose(has_source, |proposer| proposer.rearrange(&of, &plan))
    }

    /// Pastes the proposals, builds the result, runs it, and compares each layout. `more` are further members of `all`.
    fn check(&self, proposals: &[(&str, Proposal)], more: &str) -> Self {
        let mut source = std::fs::read_to_string(&self.file).unwrap().replace("// more", more);
        for (name, proposal) in proposals {
            let start = source.find(&format!("// begin {name}\n")).unwrap();
            let end = start + source[start..].find("// end").unwrap();
            source.replace_range(start..end, &proposal.declaration.as_ref().expect(name).text);
        }
        let pasted = Self::new(self.command, self.file.file_name().unwrap().to_str().unwrap(), &source).unwrap();
        assert!(Command::new(pasted.folder.path().join("program")).status().unwrap().success(), "{source}");
        for (name, proposal) in proposals {
            assert_eq!(offsets(&proposal.layouts[0]), pasted.offsets(name), "{}: {name}\n{source}", self.command);
        }
        pasted
    }

    fn offsets(&self, name: &str) -> Offsets {
        offsets(&present_layout(self.member(name), String::new()).unwrap())
    }
}

/// The size, and the offset and size of each member.
type Offsets = (u64, Vec<(u64, u64)>);

fn offsets(layout: &StructLayout) -> Offsets {
    let members = layout.parts.iter().filter(|part| part.kind != PartKind::Hole);
    (layout.size, members.map(|part| (part.offset, part.size)).collect())
}

fn shuffle_all<'a>(built: &Built, names: &[&'a str], has_source: bool) -> Vec<(&'a str, Proposal)> {
    names.iter().map(|&name| (name, built.shuffled(name, has_source).expect(name))).collect()
}

fn text(proposal: &Proposal) -> &str {
    &proposal.declaration.as_ref().unwrap().text
}

fn has_no_declaration(built: &Built, name: &str, has_source: bool) -> bool {
    built.shuffled(name, has_source).is_none_or(|proposal| proposal.declaration.is_none())
}

#[test]
fn c_declarations_compile_to_the_promised_offsets() {
    for command in ["gcc -g -Werror", "clang -g -Werror -Wno-gnu"] {
        let Some(built) = Built::new(command, "shapes.c", C) else { continue };
        let proposals = shuffle_all(&built, &["spelled", "bits", "nested", "flexible", "nameless"], true);
        built.check(&proposals, "");
        let spellings = [
            "const char *const names[3];",
            "volatile unsigned long long ticks;",
            "atomic_uint posted;",
            "int (*compare)(const void *, const void *);",
            "void (*handlers[2])(void);",
            "short (*rows)[7];",
            "struct spelled *_Atomic next;",
            "_Alignas(16) char aligned_here;",
        ];
        spellings.iter().for_each(|line| assert!(text(&proposals[0].1).contains(line), "{}", text(&proposals[0].1)));
        let declaration = |index: usize| proposals[index].1.declaration.as_ref().unwrap();
        assert_eq!((declaration(1).form, declaration(4).form), (Form::Whole, Form::Members));
        assert_eq!(declaration(0).source.as_deref(), Some("shapes.c:13"));
        assert!(declaration(0).steps[0].contains("by position"));
        for name in ["packed", "gapped", "defines_another"] {
            assert!(has_no_declaration(&built, name, true), "{command}: {name}");
        }
    }
}

#[test]
fn cpp_declarations_keep_initialisers_access_and_bases() {
    for command in ["g++ -std=c++17 -g -Werror", "clang++ -std=c++17 -g -fstandalone-debug -Werror"] {
        let Some(built) = Built::new(command, "shapes.cc", CPP) else { continue };
        let proposals = shuffle_all(&built, &["plain", "guarded", "derived"], true);
        built.check(&proposals, "");
        assert!(text(&proposals[0].1).contains("std::vector<long> values = {1, 2};"), "{}", text(&proposals[0].1));
        assert_eq!(proposals[2].1.declaration.as_ref().unwrap().form, Form::Members);
        assert!(has_no_declaration(&built, "interleaved", true) && has_no_declaration(&built, "generic", true));
    }
}

#[test]
fn rust_declarations_fix_the_order_with_or_without_the_source() {
    let Some(built) = Built::new("rustc --edition=2021 -g", "shapes.rs", RUST) else { return };
    let quoted = shuffle_all(&built, &["plain", "generic"], true);
    built.check(&quoted, "");
    let plain = quoted[0].1.declaration.as_ref().unwrap();
    for part in [
        "#[repr(C, align(64))]\npub struct Plain {",
        "/// How often it was found.\n    pub hits: AtomicU64,",
        ", // By number, of course.",
    ] {
        assert!(plain.text.contains(part), "{}", plain.text);
    }
    assert_eq!(plain.source.as_deref(), Some("shapes.rs:15"));
    assert!(plain.steps[0].starts_with("Add `_pad1: [0; "));
    built.check(&shuffle_all(&built, &["plain"], false), "");
    assert!(has_no_declaration(&built, "generic", false) && has_no_declaration(&built, "either", true));
}

#[test]
fn go_declarations_pad_by_a_whole_line_and_keep_tags() {
    let Some(built) = Built::new("go build", "shapes.go", GO) else { return };
    let quoted = shuffle_all(&built, &["plain", "generic"], true);
    built.check(&quoted, "");
    for part in ["    _ [64]byte\n", "Hits atomic.Int64 `json:\"hits\"`", "    sync.Mutex\n", "    high int32"] {
        assert!(text(&quoted[0].1).contains(part), "{}", text(&quoted[0].1));
    }
    built.check(&shuffle_all(&built, &["plain"], false), "");
    assert!(has_no_declaration(&built, "generic", false));
}

const ORDERS: &str = "// begin order
struct order { long price; char customer[72]; int quantity; char address[80]; long state, seen; char note[68]; };
// end
// begin small
struct small { long first, middle[4], last; };
// end
struct { struct order order; struct small small; // more
} all;
int main(void) { return 0; }
";

fn visit(offsets: &[u64], writes: bool, thread: u32, change: Option<Change>) -> Visit {
    let uses = offsets.iter().map(|&offset| Use { bytes: offset..offset + 4, percent: 10.0, writes }).collect();
    Visit { uses, threads: [thread].into(), change }
}

fn advise(built: &Built, name: &str, start: Option<u64>, visits: Vec<Visit>) -> StructAdvice {
    let usage =
        Usage { layout: built.member(name), visits, subject: 0, start, region: Region::Heap, array: Some("orders") };
    built.propose(true, |proposer| hot_struct::advise(usage, proposer)).unwrap()
}

fn as_proposal(advice: &StructAdvice) -> Proposal {
    Proposal { layouts: advice.layout.after.clone(), declaration: advice.declaration.clone() }
}

fn offset_of(layout: &StructLayout, name: &str) -> u64 {
    layout.parts.iter().find(|part| part.name.as_deref() == Some(name)).unwrap().offset
}

#[test]
fn a_hot_struct_gets_an_order_a_split_or_an_alignment() {
    let Some(built) = Built::new("cc -g", "orders.c", ORDERS) else { return };
    let ordered = advise(&built, "order", Some(0), vec![visit(&[0, 80, 168], false, 1, Some(Change::Order))]);
    assert_eq!(["price", "state", "quantity"].map(|name| offset_of(&ordered.layout.after[0], name)), [0, 8, 16]);
    assert!(
        ordered.fix.as_ref().unwrap().contains("touches 1 cache line per element instead of 3"),
        "{:?}",
        ordered.fix
    );
    let holes = ordered.layout.before.parts.iter().filter(|part| part.kind == PartKind::Hole);
    assert_eq!(holes.map(|hole| (hole.offset, hole.size)).collect::<Vec<_>>(), [(164, 4), (252, 4)]);
    let anywhere = advise(&built, "order", None, vec![visit(&[0, 80, 168], false, 1, Some(Change::Order))]);
    assert_eq!((anywhere.layout.after[0].alignment, anywhere.layout.start_after), (Some(32), None));
    assert!(anywhere.fix.as_ref().unwrap().contains("does not zero"), "{:?}", anywhere.fix);
    let aligned = advise(&built, "small", None, vec![visit(&[0, 40], false, 1, Some(Change::Align))]);
    assert!(
        aligned.fix.as_ref().unwrap().contains("from 48 to 64 bytes")
            && aligned.fix.as_ref().unwrap().contains("aligned_alloc")
    );
    built.check(&[("order", as_proposal(&ordered)), ("small", as_proposal(&aligned))], "");

    let split = advise(&built, "order", Some(0), vec![visit(&[80], false, 1, Some(Change::Split))]);
    assert!(split.fix.as_ref().unwrap().contains("`orders[i].price` becomes `orders_cold[i].price`"));
    let pasted = built.check(&[("order", as_proposal(&split))], "struct order_cold cold;");
    assert_eq!((split.layout.after[0].size, offsets(&split.layout.after[1])), (4, pasted.offsets("cold")));

    let together = advise(&built, "order", Some(0), vec![visit(&[168, 176], false, 1, Some(Change::Order))]);
    assert!(together.fix.is_none() && together.layout.after.is_empty());
}

#[test]
fn members_that_different_threads_write_never_share_a_cache_line() {
    let Some(built) = Built::new("cc -g", "orders.c", ORDERS) else { return };
    for change in [Change::Order, Change::Split] {
        let others = [visit(&[0], true, 1, None), visit(&[80], true, 2, None), visit(&[176], true, 3, None)];
        let visits = [visit(&[0, 80, 168], false, 1, Some(change))].into_iter().chain(others).collect();
        let advice = advise(&built, "order", Some(0), visits);
        for layout in &advice.layout.after {
            let written =
                layout.parts.iter().filter(|part| part.heat.as_ref().is_some_and(|heat| !heat.writers.is_empty()));
            let lines: Vec<u64> = written.map(|part| part.offset / 64).collect();
            assert!(
                lines.is_sorted_by(|one, next| one < next) && (lines.len() < 2 || layout.alignment == Some(64)),
                "{layout:?}"
            );
        }
        assert!(!advice.layout.after.is_empty());
    }
}
