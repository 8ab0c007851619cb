//! Builds the call graph under a row of `c2c --stdio`.
//!
//! The chains are symbolized, merged where their names are equal, and sorted. Chains with a common start are then
//! adjacent, so the tree is built by splitting the list wherever the name at some depth changes. A run of functions
//! with no fork in it becomes one node.

use std::cmp::Reverse;
use std::str::FromStr;

use foldhash::HashMap;

use crate::analysis::source_line;
use crate::program::{Location, Program, Symbolizer};
use crate::report::c2c::{CallGraph, CallGraphShape};
use crate::report::percent;
use crate::sorting::{OrderBy, SortedMap};

/// The most frames that are kept of a chain, which bounds the depth of the graph. It is the default of the kernel's
/// `perf_event_max_stack`.
const MAX_FRAMES: usize = 127;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum ShownValue {
    #[default]
    Percent,
    Period,
    Count,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallGraphRequest {
    pub shape: CallGraphShape,
    /// Whether percentages are shares of the parent branch, instead of the cache line.
    is_relative: bool,
    least_percent: f64,
    /// The most branches to show at each level, or the most chains in a flat list.
    most: Option<usize>,
    callers_first: bool,
    shows_lines: bool,
    value: ShownValue,
}

impl FromStr for CallGraphRequest {
    type Err = String;

    /// Parses perf's comma-separated options, in any order. The first number is the threshold, and the second the
    /// limit.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut request = Self::default();
        let mut has_threshold = false;
        for word in text.split(',').map(|word| word.trim().to_ascii_lowercase()) {
            match word.as_str() {
                "graph" | "fractal" => (request.shape, request.is_relative) = (CallGraphShape::Tree, word == "fractal"),
                "flat" => request.shape = CallGraphShape::Flat,
                "folded" => request.shape = CallGraphShape::Folded,
                "none" => request.shape = CallGraphShape::Hidden,
                "caller" | "callee" => request.callers_first = word == "caller",
                "function" | "address" | "srcline" => request.shows_lines = word != "function",
                "percent" => request.value = ShownValue::Percent,
                "period" => request.value = ShownValue::Period,
                "count" => request.value = ShownValue::Count,
                "branch" => return Err("branch stacks are not supported".to_owned()),
                _ if has_threshold && word.parse::<usize>().is_ok() => {
                    request.most = word.parse().ok().filter(|&most| most > 0)
                }
                _ => {
                    let threshold = word.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
                    request.least_percent = threshold.ok_or_else(|| {
                        format!(
                            "`{word}` is none of graph, fractal, flat, folded, none, a threshold in percent, a limit, \
                             caller, callee, function, address, srcline, percent, period and count"
                        )
                    })?;
                    has_threshold = true;
                }
            }
        }
        Ok(request)
    }
}

/// The function names of a chain, with its number of samples and their total period.
type Chain = (Vec<String>, [u64; 2]);

fn weight(chains: &[Chain]) -> [u64; 2] {
    chains.iter().fold([0, 0], |sum, (_, more)| [sum[0] + more[0], sum[1].saturating_add(more[1])])
}

impl CallGraphRequest {
    /// Builds the graph of one row. `location` gives the process and the time at which to symbolize the addresses.
    pub(super) fn build(
        &self,
        chains: &HashMap<Vec<u64>, [u64; 2]>,
        line_period: u64,
        location: Location,
        symbolizer: &Symbolizer,
    ) -> Vec<CallGraph> {
        let name = |&address: &u64| {
            let location = Location { address, ..location };
            let name = symbolizer.symbol(location).map_or_else(|_| format!("{address:#x}"), |symbol| symbol.name);
            let line = self.shows_lines.then(|| source_line(symbolizer.frames(location).ok()?.first()?)).flatten();
            line.map_or(name.clone(), |line| format!("{name} {line}"))
        };
        let mut named = SortedMap::<Vec<String>, [u64; 2]>::new();
        for (chain, more) in chains {
            let mut functions: Vec<String> = chain.iter().take(MAX_FRAMES).map(name).collect();
            if self.callers_first {
                functions.reverse();
            }
            let sum = named.entry(functions).or_default();
            *sum = [sum[0] + more[0], sum[1].saturating_add(more[1])];
        }
        let chains: Vec<Chain> = named.into_iter().collect();
        match self.shape {
            CallGraphShape::Tree => {
                let mut roots = self.branches(&chains, 0, line_period, false);
                // perf shows no value for a lone root, so its branches are shares of all of it.
                if let [only] = &mut roots[..]
                    && self.is_relative
                    && chains.iter().all(|(names, _)| names.starts_with(&only.functions))
                {
                    only.branches = self.branches(&chains, only.functions.len(), line_period, true);
                }
                roots
            }
            _ => self.ranked(chains.chunks(1).collect(), line_period, |chain| (chain[0].0.clone(), Vec::new())),
        }
    }

    /// Builds the branches below one node. The chains in `all` must be sorted, and agree in their first `depth` names.
    /// `shows_rest` adds a nameless branch for the chains that end at this node.
    fn branches(&self, all: &[Chain], depth: usize, line_period: u64, shows_rest: bool) -> Vec<CallGraph> {
        let (ended, chains) = all.split_at(all.partition_point(|(names, _)| names.len() <= depth));
        let whole = if self.is_relative { weight(if shows_rest { all } else { chains })[1] } else { line_period };
        let groups = chains.chunk_by(|left, right| left.0[depth] == right.0[depth]).collect();
        let mut branches = self.ranked(groups, whole, |group| {
            let (first, last) = (&group[0].0, &group[group.len() - 1].0);
            let common = first.iter().zip(last).take_while(|(one, other)| one == other).count();
            (first[depth..common].to_vec(), self.branches(group, common, line_period, false))
        });
        if shows_rest && !ended.is_empty() && !branches.is_empty() {
            branches.extend(self.ranked(vec![ended], whole, |_| Default::default()));
        }
        branches
    }

    fn ranked(
        &self,
        mut groups: Vec<&[Chain]>,
        whole: u64,
        contents: impl Fn(&[Chain]) -> (Vec<String>, Vec<CallGraph>),
    ) -> Vec<CallGraph> {
        groups.order_by_key(|group| Reverse(weight(group)[1]));
        groups.retain(|group| percent(weight(group)[1], whole) >= self.least_percent);
        let branch = |group: &[Chain]| {
            let (functions, branches) = contents(group);
            let [samples, period] = weight(group);
            let value = match self.value {
                ShownValue::Percent => format!("{:.2}%", percent(period, whole)),
                ShownValue::Period => period.to_string(),
                ShownValue::Count => samples.to_string(),
            };
            CallGraph { functions, value, branches }
        };
        groups.into_iter().take(self.most.unwrap_or(usize::MAX)).map(branch).collect()
    }
}
