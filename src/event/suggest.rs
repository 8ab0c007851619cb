//! The known names that are nearest to a mistyped one.

use crate::sorting::OrderBy;

const MAX_SUGGESTIONS: usize = 3;
/// A longer name is not a typo, and its edit distances would be slow to compute.
const MAX_NAME_BYTES: usize = 200;

pub fn nearest<Name: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = Name>) -> Vec<String> {
    if typed.len() > MAX_NAME_BYTES {
        return Vec::new();
    }
    let fold = |name: &str| name.to_lowercase().replace('-', "_");
    let typed = fold(typed);
    let allowed = (typed.len() / 4).clamp(2, 6);
    let mut ranked: Vec<(usize, usize, String)> = Vec::new();
    for name in known {
        let folded = fold(name.as_ref());
        let close_in_length = folded.len().abs_diff(typed.len()) <= allowed;
        let distance = if close_in_length { strsim::osa_distance(&typed, &folded) } else { usize::MAX };
        // A name that lacks its `.umask` part is many edits away, so a name that contains the typed text also counts.
        if distance <= allowed.min(typed.len().saturating_sub(1)) || typed.len() > 3 && folded.contains(&typed) {
            ranked.push((distance.min(allowed + 1), folded.len(), name.as_ref().to_owned()));
        }
    }
    ranked.order();
    ranked.dedup();
    ranked.into_iter().take(MAX_SUGGESTIONS).map(|(.., name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_and_fragments_find_their_names() {
        let known = ["cycles", "cache-misses", "l2_request.all", "cs"];
        assert_eq!(nearest("cylces", known), ["cycles"]);
        assert_eq!(nearest("CACHE_MISSES", known), ["cache-misses"]);
        assert_eq!(nearest("l2_request", known), ["l2_request.all"]);
        assert!(nearest("zz", known).is_empty());
    }
}
