//! Describes the accesses of those library functions that take much of a program's time, but are rarely installed with
//! debug information. Their names and their code are enough.

use std::sync::Arc;

use super::FunctionAnalysis;
use super::calls::argument_register;
use super::values::Origin;
use crate::symbols::containers::TREE_NODE_BASE;
use crate::symbols::library::is_c_lock_function;
use crate::symbols::{Contents, ElfAddress, Label, Language, Layout, Member, Object, Record};

/// No lock of the C library is larger than this.
const MAX_LOCK_BYTES: u64 = 64;
/// The members of the C++ library's tree nodes, with their offsets and sizes. Its binary interface fixes them.
const TREE_LINKS: [(&str, u64, u64); 4] =
    [("_M_color", 0, 4), ("_M_parent", 8, 8), ("_M_left", 16, 8), ("_M_right", 24, 8)];
const TREE_NODE_BYTES: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KnownFunction {
    /// It works on the lock that its first argument points to.
    Lock,
    /// It moves an iterator of a `std::map` or `std::set` to the next or the previous node.
    TreeStep,
}

impl KnownFunction {
    /// `name` is the linker's.
    pub fn named(name: &str) -> Option<Self> {
        let plain = name.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_');
        if plain.starts_with("lll_") || is_c_lock_function(plain) {
            return Some(Self::Lock);
        }
        let is_step = ["_ZSt18_Rb_tree_increment", "_ZSt18_Rb_tree_decrement"].iter().any(|it| name.starts_with(it));
        (is_step && !name.ends_with("@plt")).then_some(Self::TreeStep)
    }
}

fn layout(name: Option<&str>, size: Option<u64>, contents: Contents) -> Arc<Layout> {
    let (name, language) = (name.map(str::to_owned), name.and(Some(Language::Cpp)));
    Arc::new(Layout { name, size, alignment: None, language, source: Default::default(), contents })
}

fn tree_node() -> Arc<Layout> {
    let member = |(name, offset, size): (&str, u64, u64)| Member {
        name: Some(name.to_owned()),
        offset,
        bits: None,
        is_variant: false,
        is_chosen_array: false,
        source: Default::default(),
        layout: layout(None, Some(size), Contents::Scalar),
    };
    let members = TREE_LINKS.map(member).into();
    let record = Record { members, is_union: false, is_library: true, is_closure: false, is_wrapper: false };
    layout(Some(TREE_NODE_BASE), Some(TREE_NODE_BYTES), Contents::Record(record))
}

impl FunctionAnalysis {
    /// The object of an instruction in such a function. It is the same whether or not debug symbols are installed.
    pub fn object_in(&self, function: KnownFunction, instruction: ElfAddress) -> Option<Object> {
        let index = self.index_around(instruction)?;
        let operand = self.function.instructions()[index].memory().next().filter(|operand| !operand.thread_local)?;
        let address = self.values.exact(index, &operand.address)?;
        let offset = u64::try_from(address.offset).ok()?;
        let argument = Origin::Entry(argument_register(self.function.arch(), None, 0).0);
        let (layout, label) = match function {
            KnownFunction::Lock if address.origin == argument && offset < MAX_LOCK_BYTES => {
                (layout(None, None, Contents::Opaque), Label::Argument)
            }
            KnownFunction::TreeStep if !self.values.is_on_stack(address) && offset < TREE_NODE_BYTES => {
                (tree_node(), Label::None)
            }
            _ => return None,
        };
        Some(Object { layout, offset, stride: 0, is_element: false, label })
    }
}
