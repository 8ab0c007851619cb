//! Parses `--sort` and `--fields` into the columns of a table and the order of its rows.
//!
//! Each word names a [`Key`], by which samples are grouped, or a [`Figure`], which is summed over a group. As in perf,
//! a word may be abbreviated, every sort key is also a column, and every column also takes part in the order.

use self::Field::{Figure as F, Key as K};
use super::wording::Aspect;
use crate::event::nearest;

const DEFAULT_KEYS: &str = "local_weight,mem,sym,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,blocked";
const LATENCY_KEYS: &str = "local_ins_lat,local_p_stage_cyc";
const STORE_KEYS: &str = "mem,sym,dso,symbol_daddr,dso_daddr,tlb,locked";
const TYPE_KEYS: &str = "mem,snoop,tlb,type";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weight {
    Access,
    Instruction,
    Pipeline,
}

/// What the samples of a row have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Thread,
    Process,
    Command,
    Cpu,
    Socket,
    Time,
    Binary,
    BinarySize,
    Symbol,
    /// A hidden key that keeps apart different symbols of the same name, and addresses that have no symbol.
    SymbolIdentity,
    SymbolOffset,
    CodeSymbol,
    Address,
    SourceLine,
    SourceFile,
    Type,
    TypeOffset,
    TypeLine,
    Weight(Weight),
    /// A weight that is shown multiplied by the row's number of samples.
    TotalWeight(Weight),
    DataSymbol,
    DataBinary,
    DataLine,
    Physical,
    PageSize,
    Level,
    Snoop,
    Tlb,
    Locked,
    Blocked,
    /// The empty column that perf adds to any order with the word `symbol`.
    NoIpc,
}

/// What is summed over the samples of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Overhead,
    KernelOverhead,
    UserOverhead,
    Samples,
    Period,
    Mean(Weight),
    Breakdown(Aspect),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Key(Key),
    Figure(Figure),
}

/// perf's sort keys, with `None` for those that percache does not support. An abbreviation stands for the first name
/// that starts with it, so the order must be perf's.
const KEYS: &[(&str, Option<Field>)] = &[
    ("pid", Some(K(Key::Thread))),
    ("comm", Some(K(Key::Command))),
    ("comm_nodigit", None),
    ("dso", Some(K(Key::Binary))),
    ("symbol", Some(K(Key::Symbol))),
    ("parent", None),
    ("cpu", Some(K(Key::Cpu))),
    ("socket", Some(K(Key::Socket))),
    ("srcline", Some(K(Key::SourceLine))),
    ("srcfile", Some(K(Key::SourceFile))),
    ("local_weight", Some(K(Key::Weight(Weight::Access)))),
    ("weight", Some(K(Key::TotalWeight(Weight::Access)))),
    ("transaction", None),
    ("trace", None),
    ("symbol_size", None),
    ("dso_size", Some(K(Key::BinarySize))),
    ("cgroup", None),
    ("cgroup_id", None),
    ("time", Some(K(Key::Time))),
    ("code_page_size", None),
    ("local_ins_lat", Some(K(Key::Weight(Weight::Instruction)))),
    ("ins_lat", Some(K(Key::TotalWeight(Weight::Instruction)))),
    ("local_p_stage_cyc", Some(K(Key::Weight(Weight::Pipeline)))),
    ("p_stage_cyc", Some(K(Key::TotalWeight(Weight::Pipeline)))),
    ("addr", Some(K(Key::Address))),
    ("local_retire_lat", Some(K(Key::Weight(Weight::Pipeline)))),
    ("retire_lat", Some(K(Key::TotalWeight(Weight::Pipeline)))),
    ("simd", None),
    ("type", Some(K(Key::Type))),
    ("typeoff", Some(K(Key::TypeOffset))),
    ("symoff", Some(K(Key::SymbolOffset))),
    ("typecln", Some(K(Key::TypeLine))),
    ("parallelism", None),
    ("tgid", Some(K(Key::Process))),
    ("tid", Some(K(Key::Thread))),
    ("symbol_daddr", Some(K(Key::DataSymbol))),
    ("symbol_iaddr", Some(K(Key::CodeSymbol))),
    ("dso_daddr", Some(K(Key::DataBinary))),
    ("locked", Some(K(Key::Locked))),
    ("tlb", Some(K(Key::Tlb))),
    ("mem", Some(K(Key::Level))),
    ("snoop", Some(K(Key::Snoop))),
    ("dcacheline", Some(K(Key::DataLine))),
    ("phys_daddr", Some(K(Key::Physical))),
    ("data_page_size", Some(K(Key::PageSize))),
    ("blocked", Some(K(Key::Blocked))),
];

const FIGURES: &[(&str, Option<Field>)] = &[
    ("overhead", Some(F(Figure::Overhead))),
    ("latency", None),
    ("overhead_sys", Some(F(Figure::KernelOverhead))),
    ("overhead_us", Some(F(Figure::UserOverhead))),
    ("overhead_guest_sys", None),
    ("overhead_guest_us", None),
    ("overhead_children", None),
    ("latency_children", None),
    ("sample", Some(F(Figure::Samples))),
    ("period", Some(F(Figure::Period))),
    ("weight1", Some(F(Figure::Mean(Weight::Access)))),
    ("weight2", Some(F(Figure::Mean(Weight::Instruction)))),
    ("weight3", Some(F(Figure::Mean(Weight::Pipeline)))),
    ("ins_lat", Some(F(Figure::Mean(Weight::Instruction)))),
    ("retire_lat", Some(F(Figure::Mean(Weight::Pipeline)))),
    ("p_stage_cyc", Some(F(Figure::Mean(Weight::Pipeline)))),
    ("op", Some(F(Figure::Breakdown(Aspect::Operation)))),
    ("cache", Some(F(Figure::Breakdown(Aspect::Cache)))),
    ("memory", Some(F(Figure::Breakdown(Aspect::Memory)))),
    ("snoop", Some(F(Figure::Breakdown(Aspect::Snoop)))),
    ("dtlb", Some(F(Figure::Breakdown(Aspect::Tlb)))),
];

const BRANCH_KEYS: &str = "dso_from dso_to symbol_from symbol_to mispredict in_tx abort cycles srcline_from \
    srcline_to ipc_lbr ipc_null addr_from addr_to callchain_branch_predicted callchain_branch_abort \
    callchain_branch_cycles";

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("the {flag} key {key} is not supported\nDrop it, or use perf.")]
    Unsupported { flag: &'static str, key: String },
    #[error("{flag} has no key {key}\n{advice}")]
    Unknown { flag: &'static str, key: String, advice: String },
    #[error("{0} names no key\nGive some, as in: {0} mem,sym")]
    Empty(&'static str),
}

/// The flags that shape a table.
#[derive(Clone, Copy, Debug, Default)]
pub struct LayoutRequest<'a> {
    pub sort: Option<&'a str>,
    pub fields: Option<&'a str>,
    pub types: bool,
    pub stores_only: bool,
    pub physical: bool,
    pub page_size: bool,
    pub modes: bool,
    pub samples: bool,
    pub period: bool,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub columns: Vec<Field>,
    /// The fields that rows are sorted by. Every column is among them.
    pub order: Vec<Field>,
    /// The text of the "Sort order" line, as perf prints it.
    pub sort_order: Option<String>,
}

fn parse(flag: &'static str, list: &str, tables: [&[(&str, Option<Field>)]; 2]) -> Result<Vec<Field>, LayoutError> {
    let field = |word: &str| {
        let key = word.to_ascii_lowercase();
        let known = || tables.into_iter().flatten();
        match known().find(|(name, _)| name.starts_with(&key)) {
            Some(&(name, field)) => field.ok_or(LayoutError::Unsupported { flag, key: name.to_owned() }),
            None if BRANCH_KEYS.split(' ').any(|name| name == key) => Err(LayoutError::Unsupported { flag, key }),
            None => {
                let advice = match nearest(&key, known().filter_map(|(name, field)| field.and(Some(name)))) {
                    near if near.is_empty() => "See `percache mem report --help` for the keys.".to_owned(),
                    near => format!("Did you mean {}?", near.join(" or ")),
                };
                Err(LayoutError::Unknown { flag, key, advice })
            }
        }
    };
    let words = list.split([',', ' ', '{', '}']).filter(|word| !word.is_empty());
    let fields: Vec<Field> = words.map(field).collect::<Result<_, _>>()?;
    if fields.is_empty() { Err(LayoutError::Empty(flag)) } else { Ok(fields) }
}

fn distinct(fields: impl IntoIterator<Item = Field>) -> Vec<Field> {
    fields.into_iter().fold(Vec::new(), |mut kept, field| {
        kept.extend(Some(field).filter(|field| !kept.contains(field)));
        kept
    })
}

impl LayoutRequest<'_> {
    /// Returns the sort keys that the flags give or imply, or `None` if the default keys apply unchanged.
    fn sort_keys(&self) -> Option<String> {
        let implied = [(self.types, TYPE_KEYS), (self.stores_only, STORE_KEYS), (self.physical, DEFAULT_KEYS)];
        let implied = implied.into_iter().chain([(self.page_size, DEFAULT_KEYS)]).find(|(applies, _)| *applies);
        let mut keys = self.sort.or(implied.map(|(_, keys)| keys))?.to_owned();
        let lacks_type = self.types && !keys.contains("type");
        let added = [(self.physical, ",phys_daddr"), (self.page_size, ",data_page_size"), (lacks_type, ",type")];
        keys.extend(added.into_iter().filter(|(applies, _)| *applies).map(|(_, key)| key));
        Some(keys)
    }

    pub fn layout(&self) -> Result<Layout, LayoutError> {
        let given = self.sort_keys();
        let default = format!("{DEFAULT_KEYS},{LATENCY_KEYS}");
        let has_ipc = given.as_ref().is_some_and(|keys| keys.contains("symbol"));
        let given = given.map(|keys| keys.strip_prefix('+').map_or(keys.clone(), |more| format!("{default},{more}")));
        let only_fields = self.fields.is_some_and(|fields| !fields.starts_with('+'));
        let keys = given.as_deref().or((!only_fields).then_some(&default));
        let mut order = keys.map_or(Ok(Vec::new()), |keys| parse("--sort", keys, [KEYS, FIGURES]))?;
        order.extend(has_ipc.then_some(K(Key::NoIpc)));
        if !only_fields && !keys.is_some_and(|keys| keys.contains("overhead")) {
            order.insert(0, F(Figure::Overhead));
        }
        let standard = [
            (true, Figure::Overhead),
            (self.modes, Figure::KernelOverhead),
            (self.modes, Figure::UserOverhead),
            (self.samples, Figure::Samples),
            (self.period, Figure::Period),
        ];
        let standard = standard.into_iter().filter(|(shown, _)| *shown && !only_fields).map(|(_, figure)| F(figure));
        let asked = self.fields.map(|fields| parse("--fields", fields.trim_start_matches('+'), [FIGURES, KEYS]));
        let columns = distinct(standard.chain(asked.transpose()?.unwrap_or_default()).chain(order.iter().copied()));
        let sort_order = given.or(self.fields.is_none().then_some(default));
        Ok(Layout {
            order: distinct(order.into_iter().chain(columns.iter().copied())),
            columns,
            sort_order: sort_order.map(|keys| keys + if has_ipc { ",ipc_null" } else { "" }),
        })
    }
}

impl Layout {
    pub fn has(&self, key: Key) -> bool {
        self.order.contains(&K(key))
    }

    pub fn groups_by(&self, weight: Weight) -> bool {
        self.has(Key::Weight(weight)) || self.has(Key::TotalWeight(weight))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CpuFamily {
    X86,
    Power,
    Arm,
}

impl Field {
    /// Returns the column's title and its least width.
    pub fn heading(self, family: CpuFamily) -> (&'static str, usize) {
        use Weight::{Access, Instruction, Pipeline};
        let on_power = |title, elsewhere| if family == CpuFamily::Power { title } else { elsewhere };
        let (title, width) = match self {
            F(Figure::Overhead) => ("Overhead", 8),
            F(Figure::KernelOverhead) => ("sys", 8),
            F(Figure::UserOverhead) => ("usr", 8),
            F(Figure::Samples) => ("Samples", 12),
            F(Figure::Period) => ("Period", 12),
            F(Figure::Mean(weight)) => (["Weight1", "Weight2", "Weight3"][weight as usize], 8),
            F(Figure::Breakdown(aspect)) => (aspect.title(), 0),
            K(Key::Thread) => ("    Pid:Command", 0),
            K(Key::Process) => ("   Tgid:Command", 0),
            K(Key::Command) => ("Command", 0),
            K(Key::Cpu) => ("CPU", 0),
            K(Key::Socket) => ("Socket", 0),
            K(Key::Time) => ("Time", 12),
            K(Key::Binary) => ("Shared Object", 0),
            K(Key::BinarySize) => ("DSO size", 0),
            K(Key::Symbol | Key::SymbolIdentity) => ("Symbol", 0),
            K(Key::SymbolOffset) => ("Symbol Offset", 0),
            K(Key::CodeSymbol) => ("Code Symbol", 0),
            K(Key::Address) => ("Address", 18),
            K(Key::SourceLine) => ("Source:Line", 0),
            K(Key::SourceFile) => ("Source File", 0),
            K(Key::Type) => ("Data Type", 0),
            K(Key::TypeOffset) => ("Data Type Offset", 0),
            K(Key::TypeLine) => ("Data Type Cacheline", 0),
            K(Key::Weight(Access)) => ("Local Weight", 0),
            K(Key::TotalWeight(Access)) => ("Weight", 12),
            K(Key::Weight(Instruction)) => (on_power("Finish Cyc", "Local INSTR Latency"), 13),
            K(Key::TotalWeight(Instruction)) => (on_power("Global Finish_cyc", "INSTR Latency"), 13),
            K(Key::Weight(Pipeline)) => (on_power("Dispatch Cyc", "Local Retire Latency"), 13),
            K(Key::TotalWeight(Pipeline)) => (on_power("Global Dispatch_cyc", "Retire Latency"), 13),
            K(Key::DataSymbol) => ("Data Symbol", 0),
            K(Key::DataBinary) => ("Data Object", 0),
            K(Key::DataLine) => ("Data Cacheline", 0),
            K(Key::Physical) => ("Data Physical Address", 22),
            K(Key::PageSize) => ("Data Page Size", 22),
            K(Key::Level) => ("Memory access", 39),
            K(Key::Snoop) => ("Snoop", 12),
            K(Key::Tlb) => ("TLB access", 22),
            K(Key::Locked) => ("Locked", 0),
            K(Key::Blocked) => ("Blocked", 10),
            K(Key::NoIpc) => ("IPC   [IPC Coverage]", 0),
        };
        (title, width.max(title.len()))
    }
}

impl Key {
    /// Whether perf pads this column with spaces even when it is the last on its line.
    pub fn is_padded(self) -> bool {
        use Key::*;
        !matches!(
            self,
            Time | Symbol
                | SymbolOffset
                | CodeSymbol
                | SourceLine
                | SourceFile
                | TypeOffset
                | TypeLine
                | DataSymbol
                | DataLine
                | Locked
                | Blocked
        )
    }
}
