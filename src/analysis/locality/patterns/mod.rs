//! Finds the loops that wait for memory, names the pattern of each, and says what to change.
//!
//! ```text
//! accesses --> survey --> sites --> clusters --> diagnosis --> finding, fix
//!                                       |
//!                                       +--> profile
//! ```
//!
//! 1. `survey` reads the recording once, and keeps a bounded number of samples of each program.
//! 2. `sites` groups them by instruction, and asks the code how each address moves.
//! 3. `clusters` joins the sites with which one loop touches one object.
//! 4. `diagnosis` names a cluster's pattern. It takes strides, chases and the fields of a visit from the code, and
//!    the `order` of the addresses and the size of the `working_set` from the samples.
//! 5. `finding` and `fix` put that in the program's own words, and `profile` sums the time by name.
//!    `structs` adds the layout of the struct that a loop visits, and proposes a better one.
//! 6. `standing` says which programs had samples enough to be judged.
//!
//! No step depends on the sampler, which decides only what a sample weighs.

mod clusters;
mod diagnosis;
mod finding;
mod fix;
mod naming;
mod order;
mod profile;
mod sites;
mod standing;
mod structs;
mod survey;
mod visit;
mod working_set;

use self::clusters::Cluster;
use self::diagnosis::{Diagnosis, diagnose};
use self::profile::Tally;
use self::structs::Structs;
use self::survey::{Role, Run, Survey};
use super::{Filter, SampleSymbolizer};
use crate::analysis::debug_info_advice;
use crate::perfdata::PerfDataError;
use crate::program::Symbolizer;
use crate::recording::Recording;
use crate::report::declaration::StructAdvice;
use crate::report::locality::{Caches, Finding, Locality, Weight};
use crate::report::percent;
use crate::sorting::OrderBy;

/// A finding has at least this share of its program, in percent. Even a perfect fix of less would hardly show.
const LEAST_PERCENT: f64 = 5.0;
/// A finding rests on at least this many samples.
const FEWEST_SAMPLES: u64 = 20;

/// What every step needs.
#[derive(Clone, Copy)]
struct Context<'a> {
    symbolizer: &'a Symbolizer<'a>,
    caches: Caches,
    run: &'a Run,
}

fn caches(recording: &Recording) -> Caches {
    let setting = &recording.setting;
    let level = |level| {
        let own = setting.topology.data_caches().filter(|cache| cache.level == level);
        own.map(|cache| cache.geometry).filter(|it| it.size >= Some(4096)).max_by_key(|geometry| geometry.size)
    };
    let [l1, l2, l3] = [1, 2, 3].map(level);
    Caches {
        line_size: setting.line_size,
        l1_bytes: l1.and_then(|it| it.size).unwrap_or(32 << 10).min(1 << 30),
        l1_ways: l1.and_then(|it| it.ways).filter(|&ways| ways > 0).map_or(8, u64::from),
        l2_bytes: l2.and_then(|it| it.size).unwrap_or(1 << 20).min(1 << 40),
        l3_bytes: l3.and_then(|it| it.size),
        assumed: l1.is_none() || l2.is_none(),
    }
}

/// The findings of one program. Those that a reader could not tell apart, such as the main part of a vectorised loop
/// and its remainder, become one.
fn findings_of(context: Context, diagnosed: &[(Cluster, Diagnosis)], structs: &Structs) -> Vec<Finding> {
    let (mut findings, mut loops) = (Vec::<Finding>::new(), Vec::new());
    let is_large = |(_, (cluster, _)): &(usize, &(Cluster, _))| context.percent(cluster.weight) >= LEAST_PERCENT / 10.0;
    for (number, (cluster, diagnosis)) in diagnosed.iter().enumerate().filter(is_large) {
        let Some(new) = finding::finding(context, cluster, diagnosis) else { continue };
        let is_same = |known: &&mut Finding| {
            (known.pattern, &known.object, &known.function) == (new.pattern, &new.object, &new.function)
                && (known.source == new.source || new.loop_source.is_some() && known.loop_source == new.loop_source)
        };
        match findings.iter_mut().find(is_same) {
            Some(known) => (known.percent, known.samples) = (known.percent + new.percent, known.samples + new.samples),
            None => {
                findings.push(new);
                loops.push(number);
            }
        }
    }
    let matters =
        |(finding, _): &(Finding, usize)| finding.percent >= LEAST_PERCENT && finding.samples >= FEWEST_SAMPLES;
    let with_layout = |(finding, number): (Finding, usize)| match structs.of_loop(number) {
        Some(StructAdvice { layout, fix, declaration }) => {
            Finding { fix: fix.or(finding.fix), layout: Some(layout), declaration, ..finding }
        }
        None => finding,
    };
    findings.into_iter().zip(loops).filter(matters).map(with_layout).collect()
}

/// Builds the report without its `overview`. Each list of the profile has up to `limit` rows.
pub fn locality<'a>(
    symbolizer: &'a SampleSymbolizer<'a>,
    filter: &Filter,
    limit: usize,
) -> Result<Locality, PerfDataError> {
    let survey = Survey::of(symbolizer, filter)?;
    let (symbolizer, setting) = (symbolizer.program(), &symbolizer.recording.setting);
    let (caches, whole) = (caches(symbolizer.recording), survey.runs.iter().map(Run::weight).sum::<f64>());
    let (mut ranked, mut tally, mut gaps, mut notes) = (Vec::new(), Tally::default(), Vec::new(), Vec::new());
    let (mut shown_type, mut type_names) = (None, Default::default());
    for run in &survey.runs {
        let (context, share) = (Context { symbolizer, caches, run }, run.weight() / whole.max(1.0));
        let sites = sites::sites(context, share);
        let advice = || sites.iter().take(8).find_map(|site| debug_info_advice(symbolizer, site.code));
        notes.extend((notes.is_empty() && share >= 0.1).then(advice).flatten());
        let diagnosed = diagnose(context, clusters::clusters(context, &sites));
        tally.add(context, &diagnosed, share);
        gaps.push(standing::gap(context, &diagnosed));
        let structs = Structs::of(context, &diagnosed);
        if let Some(wanted) = filter.shown_type.as_ref().filter(|_| shown_type.is_none()) {
            shown_type = structs.named(wanted);
            structs.add_names(&mut type_names);
        }
        ranked.extend(
            findings_of(context, &diagnosed, &structs).into_iter().map(|found| (found.percent * share, run, found)),
        );
    }
    let standing = standing::judge(symbolizer.recording, &survey, gaps, filter);
    ranked.order_by(|one, other| other.0.total_cmp(&one.0));
    let with_standing = |(_, run, finding): (f64, &Run, Finding)| Finding {
        in_toolchain: standing.toolchain.holds(run.processes.iter().copied()),
        ..finding
    };
    let examined: u64 = survey.runs.iter().map(Run::examined).sum();
    let kept = survey.runs.iter().flat_map(|run| &run.kept);
    let with_address = kept.filter(|kept| kept.role == Role::Waited && kept.address.is_some());
    let timed = survey.runs.iter().map(|run| run.total_weight);
    Ok(Locality {
        sampler: setting.sampler,
        fallback: setting.fallback.clone(),
        samples: survey.samples,
        examined,
        with_address: with_address.count() as u64,
        weighted_by: survey.weighted_by,
        cpu_seconds: (survey.weighted_by == Weight::Time).then(|| timed.fold(0.0, |sum, ns| sum + ns as f64 / 1e9)),
        caches,
        beyond_l2_percent: (examined >= standing::FEWEST_SAMPLES).then_some(tally.beyond_l2_percent),
        findings: ranked.into_iter().map(with_standing).collect(),
        cannot_judge: standing.cannot_judge,
        programs: standing.programs,
        profile: tally.into_profile(limit),
        shown_type,
        similar_types: structs::nearest(filter.shown_type.as_deref().unwrap_or_default(), type_names),
        overview: None,
        notes,
    })
}

impl Context<'_> {
    /// A weight of kept samples as a share of the program, from 0 to 100.
    fn percent(self, weight: u64) -> f64 {
        percent(weight, self.run.kept_weight)
    }
}
