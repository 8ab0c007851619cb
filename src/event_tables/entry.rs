//! Turns one entry of a vendor's JSON into a table row.
//!
//! A row keeps only the keys that are named here and unknown keys that hold a number. So a vendor's description cannot
//! get into a table under a misspelt key.

use serde_json::Value;

use super::keys;
use super::row::{self, DEPRECATED, EventRow, MetricRow, PER_PACKAGE, RETIRE_LATENCY, split_scale_unit};
use crate::metric::{AggregationMode, Constraint, Expression};
use crate::sorting::SortedMap;

/// Keys whose value becomes a term, unless it is zero.
const FIELD_TERMS: [(&str, &str); 13] = [
    ("UMask", "umask"),
    ("CounterMask", "cmask"),
    ("EdgeDetect", "edge"),
    ("Invert", "inv"),
    ("AnyThread", "any"),
    ("PortMask", "ch_mask"),
    ("FCMask", "fc_mask"),
    ("NodeType", "type"),
    ("RdWrMask", "rdwrmask"),
    ("EnAllCores", "enallcores"),
    ("EnAllSlices", "enallslices"),
    ("SliceId", "sliceid"),
    ("ThreadMask", "threadmask"),
];

/// Intel's tables give these events the codes of fixed counters. The encodings here also work on a general counter.
fn fixed_counter_terms(name: &str) -> Option<&'static str> {
    match name {
        "inst_retired.any" | "inst_retired.any_p" => Some("event=0xc0"),
        "cpu_clk_unhalted.thread" | "cpu_clk_unhalted.core" => Some("event=0x3c"),
        "cpu_clk_unhalted.thread_any" => Some("event=0x3c,any=0x1"),
        "cpu_clk_unhalted.ref" => Some("event=0x0,umask=0x3"),
        _ => None,
    }
}

fn pmu_of_unit(unit: &str) -> String {
    let unit = unit.to_lowercase();
    let known = match unit.as_str() {
        "" | "core" | "cpu" | "default_core" => "",
        "l3pmc" => "amd_l3",
        "dfpmc" => "amd_df",
        "umcpmc" => "amd_umc",
        "cbo" => "uncore_cbox",
        "sbo" => "uncore_sbox",
        "qpi ll" => "uncore_qpi",
        "upi ll" => "uncore_upi",
        "imph-u" => "uncore_arb",
        "software" | "tool" => &unit,
        _ if ["cpu_", "arm_", "amd_", "hisi_", "imx", "ali_", "uncore_"]
            .iter()
            .any(|start| unit.starts_with(start)) =>
        {
            &unit
        }
        _ => return format!("uncore_{unit}"),
    };
    known.to_owned()
}

/// Whether the vendor's descriptions are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptions {
    Keep,
    Drop,
}

/// An entry's values as single-line text, by their [folded](keys::fold) keys. Empty ones are left out.
#[derive(Clone, Debug, Default)]
pub struct Entry(SortedMap<String, Field>);

#[derive(Clone, Debug)]
struct Field {
    /// As the file spells it.
    key: String,
    text: String,
}

impl Entry {
    pub fn from_json(json: &Value) -> Result<Self, String> {
        let object = json.as_object().ok_or("it is not a JSON object")?;
        let mut entry = Self::default();
        for (key, value) in object {
            let text = match value {
                Value::String(text) => text.replace(char::is_control, " ").trim().to_owned(),
                Value::Number(number) => number.to_string(),
                Value::Bool(set) => u8::from(*set).to_string(),
                Value::Null => String::new(),
                Value::Array(_) | Value::Object(_) => return Err(format!("{key} must be a string or a number")),
            };
            if text.is_empty() {
                continue;
            }
            let folded = keys::fold(key);
            if let Some(earlier) = entry.0.get(&folded).filter(|earlier| earlier.text != text && keys::is_used(&folded))
            {
                return Err(format!("{:?} and {key:?} are the same key, with different values; keep one", earlier.key));
            }
            entry.0.insert(folded, Field { key: key.clone(), text });
        }
        Ok(entry)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(&keys::fold(key)).map(|field| field.text.as_str())
    }

    pub fn text(&self, key: &str) -> &str {
        self.get(key).unwrap_or("")
    }

    pub fn name(&self) -> Option<&str> {
        self.get("EventName").or(self.get("MetricName"))
    }

    /// Takes the encoding, and every value that it lacks, from an architecture's standard entry.
    pub fn inherit(&mut self, standard: &Self) {
        for (key, value) in &standard.0 {
            if key == "eventcode" || !self.0.contains_key(key) {
                self.0.insert(key.clone(), value.clone());
            }
        }
    }

    /// Reads a key's value as a number. If the value is a list, such as `0x2A, 0x2B`, it gives the first.
    fn number(&self, key: &str) -> Result<Option<u64>, String> {
        let Some(text) = self.get(key) else { return Ok(None) };
        let first = text.split(',').next().unwrap_or(text).trim().to_ascii_lowercase();
        let parsed = first.strip_prefix("0x").map_or(first.parse(), |digits| u64::from_str_radix(digits, 16));
        parsed.map(Some).map_err(|_| format!("{key} is '{text}', which is not a decimal or 0x number"))
    }

    pub fn is_set(&self, key: &str) -> Result<bool, String> {
        Ok(self.number(key)?.is_some_and(|value| value != 0))
    }

    /// The unknown keys of an event that hold a number other than 0, and so look like fields of its encoding.
    fn unknown_fields(&self) -> impl Iterator<Item = (&Field, u64)> {
        let numbers = self.0.iter().filter_map(|(key, field)| Some((key, field, self.number(key).ok()??)));
        numbers
            .filter(|(key, _, value)| *value != 0 && self.get("EventName").is_some() && !keys::is_known(key))
            .map(|(_, field, value)| (field, value))
    }

    /// Fails for a key that percache does not know, if passing over it could give another event or metric.
    pub fn check_keys(&self) -> Result<(), String> {
        let mut unknown = self.0.iter().filter(|(key, _)| !keys::is_known(key));
        if let Some((field, meant)) = unknown.find_map(|(key, field)| Some((field, keys::misspelling_of(key)?))) {
            return Err(format!("the key {:?} is unknown. Did you mean {meant}? If not, remove it", field.key));
        }
        self.unknown_fields().next().map_or(Ok(()), |(Field { key, .. }, _)| {
            Err(format!(
                "the key {key:?} is unknown, and its value may be part of the event's encoding. Remove it, or give \
                 the term that it stands for in Filter, as in \"Filter\": \"cmask=1\""
            ))
        })
    }

    pub fn pmu(&self) -> String {
        pmu_of_unit(self.text("Unit"))
    }

    pub fn scale_unit(&self) -> Result<&str, String> {
        match self.get("ScaleUnit") {
            Some(text) if split_scale_unit(text).is_none() => {
                Err(format!("ScaleUnit is '{text}'; it must start with a factor, as 100% and 1MiB do"))
            }
            text => Ok(text.unwrap_or("")),
        }
    }

    pub fn descriptions(&self, descriptions: Descriptions) -> (&str, &str) {
        match descriptions {
            Descriptions::Keep => (self.text("BriefDescription"), self.text("PublicDescription")),
            Descriptions::Drop => ("", ""),
        }
    }

    fn terms(&self) -> Result<String, String> {
        // A misspelt key would otherwise count event 0. Vendors omit a code of 0 only beside a UMask, or on uncore
        // PMUs.
        let is_coded = ["EventCode", "ConfigCode", "EventidCode", "UMask"].iter().any(|key| self.get(key).is_some());
        if !is_coded && self.pmu().is_empty() {
            return Err("it has no EventCode".to_owned());
        }
        let selector = match (self.number("ConfigCode")?, self.number("EventidCode")?) {
            (Some(config), _) => format!("config={config:#x}"),
            (None, Some(id)) => format!("eventid={id:#x}"),
            (None, None) => {
                let extension = self.number("ExtSel")?.unwrap_or(0) << 8;
                format!("event={:#x}", self.number("EventCode")?.unwrap_or(0) | extension)
            }
        };
        let mut terms = vec![selector];
        for (key, term) in FIELD_TERMS {
            terms.extend(self.number(key)?.filter(|&value| value != 0).map(|value| format!("{term}={value:#x}")));
        }
        // A newer kernel's table may have a new field. Its events then fail by name, unless the driver has that term.
        terms.extend(self.unknown_fields().map(|(field, value)| format!("{}={value:#x}", keys::fold(&field.key))));
        if let Some(filter) = self.get("Filter") {
            if !filter.chars().all(|c| c.is_ascii_alphanumeric() || "_=,? ".contains(c)) {
                return Err(format!("Filter is '{filter}', which is not a list of terms such as a=1,b=0x2"));
            }
            terms.push(filter.to_ascii_lowercase());
        }
        let register = match self.number("MSRIndex")?.unwrap_or(0) {
            0 => None,
            0x3f6 => Some("ldlat"),
            0x3f7 => Some("frontend"),
            0x1a6 | 0x1a7 | 0x3e0..=0x3e3 => Some("offcore_rsp"),
            other => return Err(format!("MSRIndex {other:#x} is not a register that percache knows")),
        };
        if let Some(term) = register {
            terms.push(format!("{term}={:#x}", self.number("MSRValue")?.unwrap_or(0)));
        }
        Ok(terms.join(","))
    }

    pub fn event_line(&self, topic: &str, descriptions: Descriptions) -> Result<Option<String>, String> {
        let Some(name) = self.get("EventName").map(str::to_lowercase) else { return Ok(None) };
        let terms = fixed_counter_terms(&name).map_or_else(|| self.terms(), |terms| Ok(terms.to_owned()))?;
        let flags = [
            self.is_set("Deprecated")?.then(|| DEPRECATED.to_owned()),
            self.is_set("PerPkg")?.then(|| PER_PACKAGE.to_owned()),
            self.get("RetirementLatencyMean").map(|mean| format!("{RETIRE_LATENCY}={mean}")),
        ];
        let (description, long_description) = self.descriptions(descriptions);
        let row = EventRow {
            name: &name,
            pmu: &self.pmu(),
            terms: &terms,
            topic,
            flags: &flags.into_iter().flatten().collect::<Vec<_>>().join(","),
            scale_unit: self.scale_unit()?,
            compat: self.text("Compat"),
            description,
            long_description,
        };
        Ok(Some(row.to_line()))
    }

    /// Checks a value that must be one of a few words.
    fn choice<Choice: std::str::FromStr<Err = String>>(&self, key: &str) -> Result<Option<&str>, String> {
        self.get(key)
            .map(|text| text.parse::<Choice>().map(|_| text).map_err(|problem| format!("{key}: {problem}")))
            .transpose()
    }

    fn formula(&self, key: &str) -> Result<&str, String> {
        self.get(key)
            .map_or(Ok(""), |text| Expression::parse(text).map(|_| text).map_err(|problem| format!("{key}: {problem}")))
    }

    pub fn metric_line(&self, descriptions: Descriptions) -> Result<Option<String>, String> {
        let mode = self.choice::<AggregationMode>("AggregationMode")?;
        let name = match (self.get("MetricName"), self.formula("MetricExpr")?) {
            (None, "") => return Ok(None),
            (None, _) => return Err("it has a MetricExpr and no MetricName".to_owned()),
            (Some(_), "") => return Err("it has a MetricName and no MetricExpr".to_owned()),
            (Some(name), _) => name,
        };
        let flags = [
            (row::AGGREGATION_MODE, mode),
            (row::CONSTRAINT, self.choice::<Constraint>("MetricConstraint")?),
            (row::COUNTER_GROUP, self.get("CounterGroup")),
            (row::DEFAULT_HEADING, self.get("DefaultMetricgroupName")),
            (row::SHOW_EVENTS, self.is_set("DefaultShowEvents")?.then_some("1")),
            (row::UNGROUPED_IN, self.get("MetricgroupNoGroup")),
        ];
        let flags: Vec<String> =
            flags.iter().filter_map(|(flag, value)| Some(format!("{flag}={}", (*value)?.replace(',', ";")))).collect();
        let (description, long_description) = self.descriptions(descriptions);
        let row = MetricRow {
            name,
            pmu: &self.pmu(),
            groups: self.text("MetricGroup"),
            formula: self.text("MetricExpr"),
            scale_unit: self.scale_unit()?,
            threshold: self.formula("MetricThreshold")?,
            flags: &flags.join(","),
            compat: self.text("Compat"),
            basis: self.text("Basis"),
            description,
            long_description,
        };
        Ok(Some(row.to_line()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn line(json: Value) -> Result<String, String> {
        Ok(Entry::from_json(&json)?.event_line("cache", Descriptions::Drop)?.unwrap())
    }

    #[test]
    fn fields_become_terms_and_prose_stays_out() {
        let entry = json!({"EventName": "Far.Reads", "EventCode": "0xB7, 0xBB", "UMask": 1, "Invert": "0", "MSRIndex": "0x1a6,0x1a7",
            "MSRValue": "0X10001", "Unit": "L3PMC", "PerPkg": "1", "BriefDescription": "words", "Descrition": "words"});
        assert_eq!(line(entry).unwrap(), "far.reads\tamd_l3\tevent=0xb7,umask=0x1,offcore_rsp=0x10001\tcache\tper-pkg");
    }

    #[test]
    fn a_value_that_is_no_number_is_named() {
        let problem = line(json!({"EventName": "a", "UMask": "ff"})).unwrap_err();
        assert_eq!(problem, "UMask is 'ff', which is not a decimal or 0x number");
    }
}
