//! The lists of symbols that are text: a JIT's map and the kernel's.

use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use crate::symbols::{JitMap, Kernel, Search, Unusable};

fn root_with(files: &[(&str, &[u8])]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (name, contents) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    root
}

#[test]
fn a_jit_map_is_read_however_it_is_spelt() {
    let long = format!("5000 10 {}\n", "x".repeat(100_000));
    let text = format!(
        "\u{feff}1000 20 old\r\n\r\n0x2A00\t0X1f  LazyCompile:*run app.js:3 \nnonsense\n{long}1010 8 new\nffffffffffffffff ff edge\n3000 8 last"
    );
    let root = root_with(&[("tmp/perf-7.map", text.as_bytes())]);
    let search = Search { symfs: Some(root.path().into()), ..Search::default() };
    let map = JitMap::open(&search, 7).unwrap();
    let names = [0x1000, 0x1010, 0x1018, 0x1020, 0x2a1e, 0x3000]
        .map(|address| map.symbol_at(address).map_or("-".into(), |symbol| symbol.name));
    assert_eq!(names, ["old", "new", "old", "-", "LazyCompile:*run app.js:3", "last"]);
    assert!(map.symbol_at(0x5000).unwrap().name.len() < 5000);
    assert_eq!(JitMap::open(&search, 8).err(), Some(Unusable::Missing));
}

const LIST: &str = "ffffffff81000000 T _text\nffffffff81000000 T _stext\nffffffff81000100 t schedule\nffffffff81000200 D jiffies\nffffffff81000208 B _end\nffffffffc0000000 t poll\t[driver]\n";

fn kernel_root(list: &str) -> TempDir {
    let note = |name: &[u8], kind: u32, body: &[u8]| {
        [&4u32.to_ne_bytes(), &4u32.to_ne_bytes(), &kind.to_ne_bytes(), name, body].concat()
    };
    let notes = [note(b"Xen\0", 3, b"none"), note(b"GNU\0", 3, b"this")].concat();
    root_with(&[
        ("proc/kallsyms", list.as_bytes()),
        ("proc/sys/kernel/osrelease", b"6.1.0\n"),
        ("sys/kernel/notes", &notes),
    ])
}

#[test]
fn the_running_kernel_is_used_only_if_it_is_the_recorded_one() {
    let root = kernel_root(LIST);
    let failure = |id: Option<&[u8]>, release| Kernel::from_running(root.path(), id, release, None).err();
    assert_eq!(failure(Some(b"this"), None), None);
    assert_eq!(failure(None, Some("6.1.0")), None);
    assert_eq!(failure(Some(b"that"), Some("6.1.0")), Some(Unusable::OtherKernel));
    assert_eq!(failure(None, Some("6.2.0")), Some(Unusable::OtherKernel));
    assert_eq!(failure(None, None), Some(Unusable::OtherKernel));
    let hidden = kernel_root("0000000000000000 T _text\n");
    assert_eq!(Kernel::from_running(hidden.path(), Some(b"this"), None, None).err(), Some(Unusable::Hidden));
}

#[test]
fn the_kernel_of_another_boot_is_relocated_without_its_modules() {
    let root = kernel_root(LIST);
    let at = |text: u64| Kernel::from_running(root.path(), Some(b"this"), None, Some(("_text", text))).unwrap();
    let name = |kernel: &Kernel, address| kernel.symbol_at(address).map(|symbol| symbol.name);
    let (same, moved) = (at(0xffff_ffff_8100_0000), at(0xffff_ffff_8200_0000));
    assert_eq!(name(&same, 0xffff_ffff_c000_0010).unwrap(), "poll");
    assert_eq!(name(&same, 0xffff_ffff_a000_0000), None);
    assert_eq!(name(&moved, 0xffff_ffff_8200_0110).unwrap(), "schedule");
    let field = moved.variable_at(0xffff_ffff_8200_0204).unwrap().field(0xffff_ffff_8200_0204, None).unwrap();
    assert_eq!(field.path.to_string(), "jiffies+0x4");
    assert_eq!([name(&moved, 0xffff_ffff_c000_0010), name(&moved, 0xffff_ffff_c100_0010)], [None, None]);
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn a_jit_symbol_always_covers_its_address(text in "((0x)?[0-9a-fA-F]{0,2}f{0,16}[ \t]{1,2}(é|\r?\n)?){0,30}", address in 0..600u64) {
        if let Some(symbol) = JitMap::parse(text.as_bytes()).unwrap().symbol_at(address) {
            prop_assert!(address - symbol.start.0 < symbol.size);
        }
    }
}
