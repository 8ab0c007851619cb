//! Attributes time and misses to exactly one cgroup each.
//!
//! The kernel's count for a cgroup includes all the cgroups below it. So each cgroup's counts are added to its own
//! account and subtracted from that of its nearest counted ancestor, or of the CPUs as a whole. The counters are not
//! all read at the same instant, so a small remainder in a parent is noise, and is not listed.

use crate::machine::Scope;
use crate::report::neighbours::Neighbour;
use crate::sorting::SortedMap;

/// A cgroup is listed if it used this much of one CPU, or caused this share of the misses.
const LEAST_CPUS: f64 = 0.001;
const LEAST_MISS_SHARE: f64 = 0.01;
/// The bounds on what is taken for noise in a parent's remainder, as shares of its children's time. Between them, the
/// share depends on how long it took to read the counters.
const NOISE: (f64, f64) = (0.02, 0.2);
/// The busy time of whole CPUs comes in steps of this many seconds.
const TICK: f64 = 0.01;

/// What some counters measured in one place over one span of time. `None` means that it could not be measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub seconds: Option<f64>,
    pub misses: Option<f64>,
    pub instructions: Option<f64>,
}

/// The running sums of one cgroup. They may dip below 0 between readings, and are clamped only at the end, because
/// clamping earlier would turn noise into work.
#[derive(Clone, Copy, Debug, Default)]
struct Account {
    seconds: f64,
    is_untimed: bool,
    misses: f64,
    instructions: f64,
    has_misses: bool,
    /// The time for which misses were not counted, either for this cgroup or for one that is subtracted from it.
    seconds_unseen: f64,
    seconds_below: f64,
    is_parent: bool,
}

/// The accounts, by place and then by cgroup. The cgroup `None` stands for the CPUs as a whole.
#[derive(Default)]
pub struct Ledger(SortedMap<Scope, SortedMap<Option<String>, Account>>);

impl Ledger {
    fn account(&mut self, scope: Scope, cgroup: Option<&str>) -> &mut Account {
        self.0.entry(scope).or_default().entry(cgroup.map(str::to_owned)).or_default()
    }

    pub fn add_whole(&mut self, scope: Scope, work: Work) {
        self.account(scope, None).add(work, 1.0);
    }

    /// `parent` is the nearest cgroup above it that is counted.
    pub fn add(&mut self, scope: Scope, cgroup: &str, parent: Option<&str>, work: Work) {
        if work.seconds == Some(0.0) {
            return;
        }
        self.account(scope, Some(cgroup)).add(work, 1.0);
        let parent = self.account(scope, parent);
        parent.add(work, -1.0);
        parent.seconds_below += work.seconds.unwrap_or(0.0);
        parent.is_parent = true;
    }

    /// Returns the cgroups whose work in `elapsed` seconds stands out from noise. `skew` is the longest time, in
    /// seconds, between the readings of two counters.
    pub fn neighbours(&self, scope: Scope, elapsed: f64, skew: f64) -> Vec<Neighbour> {
        let noise = (skew / elapsed).clamp(NOISE.0, NOISE.1);
        let accounts = self.0.get(&scope).into_iter().flatten();
        let real: Vec<_> = accounts.filter(|(cgroup, account)| !account.is_noise(noise, cgroup.is_none())).collect();
        let all_misses: f64 = real.iter().filter_map(|(_, account)| account.misses()).sum();
        let matters = |account: &Account| {
            account.seconds().is_some_and(|seconds| seconds >= LEAST_CPUS * elapsed)
                || account.misses().is_some_and(|misses| misses > 0.0 && misses >= LEAST_MISS_SHARE * all_misses)
        };
        let listed: Vec<_> = real.into_iter().filter(|(_, account)| matters(account)).collect();
        let total = |part: fn(&Account) -> Option<f64>| listed.iter().filter_map(|(_, it)| part(it)).sum::<f64>();
        let (seconds, misses) = (total(Account::seconds), total(Account::misses));
        let ratio = |part: Option<f64>, whole: f64| part.filter(|_| whole > 0.0).map(|part| part / whole);
        let neighbour = |&(cgroup, account): &(&Option<String>, &Account)| Neighbour {
            cgroup: cgroup.clone(),
            is_rest: account.is_parent,
            is_target: false,
            time: account.seconds(),
            cpus_used: ratio(account.seconds(), elapsed),
            time_share: ratio(account.seconds(), seconds),
            // A hypervisor may withhold an event, which then reads 0 for everyone.
            misses: account.misses().filter(|_| misses > 0.0).map(|misses| misses.round() as u64),
            miss_share: ratio(account.misses(), misses),
            mpki: ratio(account.misses().filter(|_| misses > 0.0), account.instructions / 1000.0),
        };
        listed.iter().map(neighbour).collect()
    }
}

impl Account {
    fn add(&mut self, work: Work, sign: f64) {
        self.is_untimed |= work.seconds.is_none();
        self.seconds += sign * work.seconds.unwrap_or(0.0);
        match work.misses.zip(work.instructions) {
            Some((misses, instructions)) => {
                self.misses += sign * misses;
                self.instructions += sign * instructions;
                self.has_misses |= sign > 0.0;
            }
            None => self.seconds_unseen += work.seconds.unwrap_or(0.0),
        }
    }

    fn seconds(&self) -> Option<f64> {
        (!self.is_untimed).then_some(self.seconds.max(0.0))
    }

    fn misses(&self) -> Option<f64> {
        let mostly_seen = self.seconds().is_none_or(|seconds| self.seconds_unseen <= seconds / 2.0);
        (self.has_misses && mostly_seen).then_some(self.misses.max(0.0))
    }

    fn is_noise(&self, share: f64, is_whole: bool) -> bool {
        let floor = share * self.seconds_below + if is_whole { 1.5 * TICK } else { 0.0 };
        self.seconds().is_some_and(|seconds| seconds <= floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERE: Scope = Scope::Machine;

    fn work(seconds: f64, misses: Option<f64>) -> Work {
        Work { seconds: Some(seconds), misses, instructions: misses.map(|_| seconds * 1e6) }
    }

    fn listed(ledger: &Ledger) -> Vec<(String, Option<f64>, Option<u64>)> {
        let row = |row: Neighbour| (row.cgroup.unwrap_or_default(), row.time, row.misses);
        ledger.neighbours(HERE, 1.0, 0.0).into_iter().map(row).collect()
    }

    #[test]
    fn a_parent_keeps_only_what_its_children_did_not_do() {
        let mut ledger = Ledger::default();
        ledger.add_whole(HERE, work(4.0, Some(1000.0)));
        ledger.add(HERE, "a", None, work(3.5, Some(900.0)));
        ledger.add(HERE, "a/b/c", Some("a"), work(2.5, Some(700.0)));
        let expected = [("", 0.5, 100), ("a", 1.0, 200), ("a/b/c", 2.5, 700)];
        assert_eq!(listed(&ledger), expected.map(|(name, time, misses)| (name.to_owned(), Some(time), Some(misses))));
        let leaf = ledger.neighbours(HERE, 2.0, 0.0).pop().unwrap();
        assert_eq!([leaf.cpus_used, leaf.time_share, leaf.miss_share, leaf.mpki], [1.25, 0.625, 0.7, 0.28].map(Some));
    }

    #[test]
    fn the_skew_between_readings_makes_no_row_whatever_the_misses() {
        let mut ledger = Ledger::default();
        for skew in [0.05, -0.04] {
            ledger.add_whole(HERE, work(1.01, Some(700.0)));
            ledger.add(HERE, "a", None, work(1.0 + skew, Some(600.0)));
            ledger.add(HERE, "a/b", Some("a"), work(1.0, Some(500.0)));
        }
        assert_eq!(listed(&ledger), [("a/b".to_owned(), Some(2.0), Some(1000))]);
        ledger.add(HERE, "a", None, work(0.1, Some(0.0)));
        assert_eq!([0.001, 0.2].map(|skew| ledger.neighbours(HERE, 2.0, skew).len()), [2, 1]);
    }

    #[test]
    fn a_parent_is_not_blamed_for_the_misses_of_a_child_that_got_no_counter() {
        let mut ledger = Ledger::default();
        ledger.add(HERE, "a", None, work(1.5, Some(900.0)));
        ledger.add(HERE, "a/b", Some("a"), work(1.0, None));
        ledger.add(HERE, "c", None, work(0.0001, Some(50.0)));
        ledger.add(HERE, "d", None, work(0.0001, Some(0.0)));
        let expected = [("a", 0.5, None), ("a/b", 1.0, None), ("c", 0.0001, Some(50))];
        assert_eq!(listed(&ledger), expected.map(|(name, time, misses)| (name.to_owned(), Some(time), misses)));
    }
}
