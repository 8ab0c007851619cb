//! The columns of an export. docs/recordings.md describes them.
//!
//! This is a stored format: within a version, a column keeps its name, type and meaning.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Text,
    Flag,
    Int,
    Long,
    /// For addresses, and for all that is summed: Spark's sum of signed 64-bit numbers overflows.
    Unsigned,
    Real,
    /// In microseconds, since Spark reads no finer ones.
    Timestamp,
}

macro_rules! columns {
    ($($column:ident $name:literal $kind:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Column { $($column),* }

        /// In the order of [`Column`].
        pub const COLUMNS: &[(&str, ColumnType)] = &[$(($name, ColumnType::$kind)),*];
    };
}

columns! {
    RowKind "kind" Text,
    Host "host" Text,
    Recording "recording" Text,
    RecordedAt "recorded_at" Timestamp,
    CpuModel "cpu_model" Text,
    CpuId "cpu_id" Text,
    Event "event" Text,
    Time "time_ns" Long,
    Socket "socket" Int,
    Die "die" Int,
    Node "node" Int,
    CacheLevel "cache_level" Int,
    CacheId "cache_id" Int,
    CacheSysfsId "cache_sysfs_id" Int,
    L2Id "l2_id" Int,
    Cluster "cluster" Int,
    Core "core" Int,
    CoreKind "core_kind" Text,
    Cpu "cpu" Int,
    Tid "tid" Int,
    Thread "thread" Text,

    Target "target" Text,
    Run "run" Int,
    Duration "duration_ns" Long,
    BaseEvent "base_event" Text,
    EventCopy "event_copy" Int,
    Pmu "pmu" Text,
    Cgroup "cgroup" Text,
    Status "status" Text,
    Count "count" Unsigned,
    RawCount "raw_count" Unsigned,
    Enabled "enabled_ns" Unsigned,
    Running "running_ns" Unsigned,
    Value "value" Real,
    Unit "unit" Text,

    Sampler "sampler" Text,
    Period "period" Unsigned,
    Pid "pid" Int,
    Program "program" Text,
    Ip "ip" Unsigned,
    Binary "binary_name" Text,
    Function "function" Text,
    Source "source" Text,
    SourceFunction "source_function" Text,
    Operation "operation" Text,
    Size "size" Int,
    IsAtomic "is_atomic" Flag,
    Address "address" Unsigned,
    LineAddress "line_address" Unsigned,
    PhysicalAddress "physical_address" Unsigned,
    MemoryNode "memory_node" Int,
    Region "region" Text,
    DataFile "data_file" Text,
    Variable "variable" Text,
    DataType "data_type" Text,
    Field "field" Text,
    Level "level" Text,
    Latency "latency" Long,
    DataSource "data_source" Unsigned,
}

/// Counts and accesses share it, so that one glob can cover exports of both.
pub fn schema() -> Result<TypePtr> {
    let field = |&(name, kind): &(&str, ColumnType)| {
        let (physical, logical) = match kind {
            ColumnType::Text => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
            ColumnType::Flag => (Physical::BOOLEAN, None),
            ColumnType::Int => (Physical::INT32, None),
            ColumnType::Long => (Physical::INT64, None),
            ColumnType::Unsigned => (Physical::INT64, Some(LogicalType::integer(64, false))),
            ColumnType::Real => (Physical::DOUBLE, None),
            ColumnType::Timestamp => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
        };
        let builder = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        builder.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
    };
    let fields = COLUMNS.iter().map(field).collect::<Result<_>>()?;
    Type::group_type_builder("percache").with_fields(fields).build().map(Arc::new)
}
