//! Says where the measured times do not fit the topology that the kernel gives.
//!
//! A guest's kernel repeats what its hypervisor tells it. That may be the host's whole L3, of which the guest gets a
//! part, or cores and caches that were made up for virtual CPUs which the host moves about as it likes.

use crate::report::latency::{Distance, HandOff, Latencies, MeasuredCache};

/// Published hand-offs take 4 to 10 ns within a core, and 23 to 51 ns within an L3. These limits leave room for slower
/// machines, and the last is still below the 107 ns between the L3s of an EPYC.
const FASTEST_BETWEEN_CORES_NS: f64 = 12.0;
const SLOWEST_IN_CORE_NS: f64 = 35.0;
const SLOWEST_IN_L3_NS: f64 = 95.0;
/// Two hand-offs differ if one takes this many times as long as the other.
const DIFFERENT: f64 = 1.5;

fn of_cache(cache: &MeasuredCache, largest_size: u64) -> Option<String> {
    let level = cache.level;
    match (cache.advertised_bytes, cache.bytes) {
        (Some(advertised), Some(bytes)) if 2 * bytes < advertised => Some(format!(
            "A program gets only {:.0}% of the advertised L{level}.",
            100.0 * bytes as f64 / advertised as f64
        )),
        (Some(advertised), Some(bytes)) if bytes > 2 * advertised => {
            Some(format!("The L{level} holds {:.0} times its advertised size.", bytes as f64 / advertised as f64))
        }
        (Some(advertised), None) if largest_size >= 2 * advertised => {
            Some(format!("The load times show no sign of the advertised L{level}."))
        }
        _ => None,
    }
}

fn of_pair(pair: &HandOff, all: &[HandOff]) -> Option<String> {
    let (HandOff { from, to, distance, .. }, ns) = (pair, pair.ns?);
    let is_faster = |other: &&HandOff| other.distance > *distance && other.ns.is_some_and(|far| DIFFERENT * far < ns);
    let doubt = match (distance, &pair.passes[..]) {
        (_, &[first, second]) if first.max(second) > DIFFERENT * first.min(second) => {
            return Some(format!(
                "Handing a cache line between CPUs {from} and {to} took {first:.0} ns at first and {second:.0} ns \
                 later, so the distance between them is not fixed."
            ));
        }
        (Distance::SameCore, _) if ns > SLOWEST_IN_CORE_NS => "as between two cores".to_owned(),
        (Distance::SameL2 | Distance::SameL3, _) if ns > SLOWEST_IN_L3_NS => "as between two L3s".to_owned(),
        _ if *distance != Distance::SameCore && ns < FASTEST_BETWEEN_CORES_NS => "as within one core".to_owned(),
        _ => format!("which is more than between CPUs that {}", all.iter().find(is_faster)?.distance.phrase()),
    };
    Some(format!(
        "The kernel says that CPUs {from} and {to} {}, but a hand-off takes {ns:.0} ns, {doubt}.",
        distance.phrase()
    ))
}

pub fn find(measured: &Latencies) -> Vec<String> {
    let largest_size = measured.latency.last().map_or(0, |point| point.bytes);
    let of_caches = measured.caches.iter().filter_map(|cache| of_cache(cache, largest_size));
    of_caches.chain(measured.hand_off.iter().filter_map(|pair| of_pair(pair, &measured.hand_off))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_pairs(pairs: &[(Distance, [f64; 2])]) -> String {
        let pair = |&(distance, [first, second]): &(Distance, [f64; 2])| HandOff {
            from: 0,
            to: 1,
            distance,
            ns: Some((first + second) / 2.0),
            passes: vec![first, second],
        };
        find(&Latencies { hand_off: pairs.iter().map(pair).collect(), ..Latencies::default() }).join(" ")
    }

    #[test]
    fn a_hand_off_must_fit_its_distance_and_stay_the_same() {
        use Distance::*;
        assert_eq!(of_pairs(&[(SameCore, [9.0, 10.0]), (SameL3, [23.0, 25.0]), (SameNode, [107.0, 99.0])]), "");
        assert!(of_pairs(&[(SameCore, [50.0; 2])]).ends_with("takes 50 ns, as between two cores."));
        assert!(of_pairs(&[(SameL3, [110.0; 2])]).ends_with("as between two L3s."));
        assert!(of_pairs(&[(SameL3, [8.0; 2])]).ends_with("as within one core."));
        assert!(of_pairs(&[(SameL3, [25.0, 110.0])]).contains("is not fixed"));
        assert!(of_pairs(&[(SameL3, [60.0; 2]), (OtherSocket, [25.0; 2])]).ends_with("on different sockets."));
    }

    #[test]
    fn a_cache_is_missed_only_if_the_sizes_went_beyond_it() {
        let l3 = |bytes| MeasuredCache { level: 3, advertised_bytes: Some(32), bytes, ns: None };
        assert_eq!([of_cache(&l3(Some(16)), 128), of_cache(&l3(None), 32)], [None, None]);
        assert_eq!(of_cache(&l3(Some(8)), 128).unwrap(), "A program gets only 25% of the advertised L3.");
        assert!(of_cache(&l3(None), 128).unwrap().contains("no sign"));
    }
}
