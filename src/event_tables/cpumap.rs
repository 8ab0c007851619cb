//! Chooses a CPU's table. Each line of the map is an architecture, a pattern and a model.

use regex_lite::Regex;

use crate::machine::CpuId;

/// The variant and revision fields of a MIDR.
const ARM_REVISION: u32 = 0x00f0_000f;

/// The first match wins.
pub fn model_of<'a>(map: &'a str, cpu: &CpuId) -> Option<&'a str> {
    map.lines().find_map(|line| {
        let (architecture, rest) = line.split_once('\t')?;
        let (pattern, model) = rest.split_once('\t')?;
        (architecture == cpu.architecture() && matches(pattern, cpu)).then_some(model)
    })
}

pub fn matches(pattern: &str, cpu: &CpuId) -> bool {
    match cpu {
        CpuId::Arm64(midr) => matches!(CpuId::parse(pattern), Some(CpuId::Arm64(earliest))
            if earliest & !ARM_REVISION == midr & !ARM_REVISION && earliest <= *midr),
        CpuId::X86 { .. } if !names_stepping(pattern) => matches_whole(pattern, &cpu.pattern()),
        CpuId::X86 { .. } | CpuId::Power(_) => matches_whole(pattern, &cpu.to_string()),
    }
}

/// Whether an x86 pattern has a fourth part, the stepping. A dash inside brackets is a range, not a separator.
fn names_stepping(pattern: &str) -> bool {
    let mut depth = 0;
    let separators = pattern.chars().filter(|&c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == '-' && depth == 0
    });
    separators.count() > 2
}

pub fn matches_whole(pattern: &str, text: &str) -> bool {
    // Compiling every pattern in the map would take longer than the rest of the lookup, so the literal text at a
    // pattern's start is compared first.
    let end = pattern.find(|c: char| !c.is_ascii_alphanumeric() && c != '-').unwrap_or(pattern.len());
    let (literal, rest) = pattern.split_at(end);
    match rest.chars().next() {
        None => literal == text,
        Some('(' | '[') if !text.starts_with(literal) && !rest.contains(")|") && !rest.contains("]|") => false,
        Some(_) => Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(text)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &str = "x86\tVendor-6-55-[0-4]\told\nx86\tVendor-6-(55|5[A-C])\tnew\n\
                       arm64\t0x00000000411fd0c1\tlate\npowerpc\t0x004e[[:xdigit:]]{4}\tnine\n";

    #[test]
    fn each_architecture_has_its_own_rule() {
        for (cpu, model) in [
            ("Vendor-6-55-4", Some("old")),
            ("Vendor-6-55-7", Some("new")),
            ("Vendor-6-5B-0", Some("new")),
            ("Vendor-6-555-0", None),
            ("0x412fd0c0", Some("late")),
            ("0x411fd0c0", None),
            ("0x412fd0d0", None),
            ("0x004e1201", Some("nine")),
        ] {
            assert_eq!(model_of(MAP, &CpuId::parse(cpu).unwrap()), model, "{cpu}");
        }
    }
}
