//! The identity of a CPU model, which chooses its event table.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuId {
    X86 {
        vendor: String,
        family: u32,
        model: u32,
        stepping: Option<u32>,
    },
    /// The MIDR register.
    Arm64(u32),
    /// The PVR register.
    Power(u32),
}

impl CpuId {
    /// Reads perf's spelling: `AuthenticAMD-25-11-1`, a MIDR or a PVR.
    pub fn parse(text: &str) -> Option<Self> {
        let hex = |digits| u32::from_str_radix(digits, 16).ok();
        let text = text.trim();
        if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            // The top byte tells the two apart. In a MIDR it is the implementer, which is never 0. In the PVR of a
            // POWER CPU it is always 0.
            let register = hex(digits)?;
            return Some(if register >> 24 == 0 { Self::Power(register) } else { Self::Arm64(register) });
        }
        let mut parts = text.split('-');
        Some(Self::X86 {
            vendor: parts.next()?.to_owned(),
            family: parts.next()?.parse().ok()?,
            model: hex(parts.next()?)?,
            stepping: parts.next().and_then(hex),
        })
    }

    /// A pattern for `mapfile.csv` that matches this model.
    pub fn pattern(&self) -> String {
        match self {
            Self::X86 { vendor, family, model, .. } => format!("{vendor}-{family}-{model:X}"),
            Self::Arm64(_) | Self::Power(_) => self.to_string(),
        }
    }

    /// The architecture's folder in the event tables.
    pub fn architecture(&self) -> &'static str {
        match self {
            Self::X86 { .. } => "x86",
            Self::Arm64(_) => "arm64",
            Self::Power(_) => "powerpc",
        }
    }

    pub(super) fn from_cpuinfo(info: &CpuInfo) -> Option<Self> {
        if let Some((_, pvr)) = info.get("revision").and_then(|text| text.split_once("(pvr ")) {
            return u32::from_str_radix(&pvr.replace([' ', ')'], ""), 16).ok().map(Self::Power);
        }
        let number = |key| info.get(key)?.parse().ok();
        Some(Self::X86 {
            vendor: info.get("vendor_id")?.to_owned(),
            family: number("cpu family")?,
            model: number("model")?,
            stepping: number("stepping"),
        })
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::X86 { vendor, family, model, stepping } => {
                write!(formatter, "{vendor}-{family}-{model:X}")?;
                stepping.map_or(Ok(()), |stepping| write!(formatter, "-{stepping:X}"))
            }
            Self::Arm64(midr) => write!(formatter, "{midr:#018x}"),
            Self::Power(pvr) => write!(formatter, "{pvr:#010x}"),
        }
    }
}

/// The first CPU's entry in /proc/cpuinfo. The rest is slow to produce on a large machine.
#[derive(Debug, Default)]
pub(super) struct CpuInfo(Vec<(String, String)>);

impl CpuInfo {
    pub fn read() -> Self {
        File::open("/proc/cpuinfo").map_or_else(|_| Self::default(), |file| Self::parse(BufReader::new(file)))
    }

    fn parse(text: impl BufRead) -> Self {
        let lines = text.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let field = |line: String| line.split_once(':').map(|(key, value)| (key.trim().into(), value.trim().into()));
        Self(lines.filter_map(field).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_architecture_round_trips() {
        for (text, architecture) in
            [("GenuineIntel-6-8F-8", "x86"), ("0x00000000413fd0c1", "arm64"), ("0x004e1201", "powerpc")]
        {
            let id = CpuId::parse(text).unwrap();
            assert_eq!((id.to_string().as_str(), id.architecture()), (text, architecture));
        }
    }

    #[test]
    fn cpuinfo_gives_the_model_in_decimal() {
        let from = |text: &str| CpuId::from_cpuinfo(&CpuInfo::parse(text.as_bytes())).unwrap().to_string();
        assert_eq!(
            from("vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 17\nstepping\t: 1\n"),
            "AuthenticAMD-25-11-1"
        );
        assert_eq!(from("cpu\t: POWER10\nrevision\t: 2.0 (pvr 0080 0200)\n"), "0x00800200");
    }
}
