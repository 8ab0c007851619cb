//! Matches, sorts and groups the names of PMUs, whose numbered instances (boxes) differ only in a suffix.

use std::cmp::Ordering;

/// Whether `text` numbers a box: in decimal, or as an address of three or more hex digits.
fn is_box_number(text: &str) -> bool {
    let all = |test: fn(&u8) -> bool| text.as_bytes().iter().all(test);
    !text.is_empty() && (all(u8::is_ascii_digit) || text.len() > 2 && all(u8::is_ascii_hexdigit))
}

/// Removes the box number, so `uncore_imc_3` becomes `uncore_imc`. Counts with one base name are summed into one row.
pub fn base_name(name: &str) -> &str {
    name.rsplit_once('_').filter(|(_, number)| is_box_number(number)).map_or(name, |(base, _)| base)
}

/// Removes all numbering, so that `hisi_sccl1_l3c0` and `hisi_sccl3_l3c8` have the same family.
pub fn family(name: &str) -> String {
    // The digit of a short word, as in `amd_l3`, is part of the name.
    let unnumbered = |word| {
        Some(str::trim_end_matches(word, |c: char| c.is_ascii_digit()))
            .filter(|stem| stem.len() > 2 && !stem.ends_with('x'))
    };
    let words = base_name(name).split('_').map(|word| unnumbered(word).unwrap_or(word));
    words.collect::<Vec<_>>().join("_")
}

/// Orders `uncore_cha_2` before `uncore_cha_10`.
pub fn compare(left: &str, right: &str) -> Ordering {
    let key = |name| (base_name(name), str::len(name), name);
    key(left).cmp(&key(right))
}

/// Whether `pattern`, from a user or a table, stands for the PMU `name`.
///
/// `uncore_` and the box number are optional, globs work, and a comma stands for digits and an
/// underscore, so `hisi_sccl,l3c` matches `hisi_sccl3_l3c10`.
pub fn matches(pattern: &str, name: &str) -> bool {
    let short = |text| str::strip_prefix(text, "uncore_").unwrap_or(text);
    if pattern.contains(['*', '?', '[']) {
        let fits = |pattern, name| glob::Pattern::new(pattern).is_ok_and(|glob| glob.matches(name));
        return fits(short(pattern), short(name)) || fits(pattern, name);
    }
    let mut rest = short(name);
    for (index, word) in short(pattern).split(',').enumerate() {
        if index > 0 {
            rest = rest.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start_matches('_');
        }
        let Some(after) = rest.strip_prefix(word) else { return false };
        rest = after;
    }
    // `uncore_imc_1` is one box, and not also a prefix of `uncore_imc_10`.
    let numbered = base_name(pattern) != pattern;
    rest.is_empty() || !numbered && is_box_number(rest.strip_prefix('_').unwrap_or(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_stand_for_their_boxes() {
        for (pattern, name) in [
            ("imc", "uncore_imc_3"),
            ("uncore_imc", "uncore_imc"),
            ("uncore_*_1", "uncore_cha_1"),
            ("hisi_sccl,l3c", "hisi_sccl3_l3c10"),
            ("ali_drw", "ali_drw_21a00"),
        ] {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [
            ("imc", "uncore_imc_free_running_0"),
            ("cpu", "cpu_core"),
            ("amd", "amd_df"),
            ("uncore_imc_1", "uncore_imc_10"),
            ("hisi_sccl,l3c", "hisi_sccl3_hha2"),
        ] {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }

    #[test]
    fn only_numbered_boxes_share_a_base_name() {
        assert_eq!(base_name("uncore_cha_12"), "uncore_cha");
        assert_eq!(base_name("amd_df"), "amd_df");
        assert_eq!(base_name("hisi_sccl1_l3c0"), "hisi_sccl1_l3c0");
        assert_eq!(family("hisi_sccl1_l3c0"), family("hisi_sccl7_l3c31"));
        assert_eq!(compare("uncore_cha_2", "uncore_cha_10"), Ordering::Less);
    }
}
