//! The keys of an entry in a table's JSON: how they may be spelt, and which unknown ones cannot be passed over.
//!
//! Dropping a key that was meant to be part of an encoding or a formula would silently give another event or metric.

/// The keys whose values percache uses, apart from the descriptions.
const USED: [&str; 39] = [
    "AggregationMode",
    "AnyThread",
    "ArchStdEvent",
    "Basis",
    "Compat",
    "ConfigCode",
    "CounterGroup",
    "CounterMask",
    "DefaultMetricgroupName",
    "DefaultShowEvents",
    "Deprecated",
    "EdgeDetect",
    "EnAllCores",
    "EnAllSlices",
    "EventCode",
    "EventidCode",
    "EventName",
    "ExtSel",
    "FCMask",
    "Filter",
    "Invert",
    "MetricConstraint",
    "MetricExpr",
    "MetricGroup",
    "MetricgroupNoGroup",
    "MetricName",
    "MetricThreshold",
    "MSRIndex",
    "MSRValue",
    "NodeType",
    "PerPkg",
    "PortMask",
    "RdWrMask",
    "RetirementLatencyMean",
    "ScaleUnit",
    "SliceId",
    "ThreadMask",
    "UMask",
    "Unit",
];

/// The keys in vendors' files that may hold a number, and change nothing in what is counted.
const INFORMATIVE: &str = "BriefDescription CollectPEBSRecord Counter CounterHTOff CountersNumFixed \
    CountersNumGeneric Data_LA ELLC Errata Experimental L1_Hit_Indication Offcore Offmodule PDIR_COUNTER PDISTCounter \
    PEBS PEBScounters Precise PRECISE_STORE PublicDescription RetirementLatencyMax RetirementLatencyMin \
    SampleAfterValue Speculative TakenAlone";

/// Normalizes a key for comparison: keeps only its letters and digits, in lower case.
pub fn fold(key: &str) -> String {
    if key.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return key.to_ascii_lowercase();
    }
    key.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

pub fn is_used(folded: &str) -> bool {
    USED.iter().any(|key| key.eq_ignore_ascii_case(folded))
}

pub fn is_known(folded: &str) -> bool {
    is_used(folded) || INFORMATIVE.split(' ').any(|key| fold(key) == folded)
}

/// Returns the used key that an unknown key is probably a misspelling of.
pub fn misspelling_of(folded: &str) -> Option<&'static str> {
    let distance = |key: &&str| strsim::osa_distance(&fold(key), folded);
    let alike_in_length = USED.into_iter().filter(|key| key.len().abs_diff(folded.len()) <= 2);
    alike_in_length.filter(|key| distance(key) <= if key.len() < 8 { 1 } else { 2 }).min_by_key(distance)
}
