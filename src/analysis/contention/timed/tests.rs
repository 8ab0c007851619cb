//! The rules, on the samples that simple programs would give.

use proptest::prelude::*;

use super::*;
use crate::accesses::timeline::{TimedSample, Timeline};
use crate::accesses::window::Windows;
use crate::accesses::{Access, AccessKind, Decoding, Origin};
use crate::recording::{Sample, Switch};
use crate::report::findings::{Interleaving, Verdict};

const PERIOD: u64 = 250_000;
const SAMPLES: u64 = 2000;
const LINE: u64 = 0x1000;

#[derive(Clone, Copy, Debug)]
struct Use {
    address: Option<u64>,
    size: u16,
    reads: bool,
    writes: bool,
    is_atomic: bool,
    origin: Origin,
}

/// An instruction that reads and writes.
fn write(address: u64) -> Use {
    Use { address: Some(address), size: 8, reads: true, writes: true, is_atomic: false, origin: Origin::Blamed }
}

fn read(address: u64) -> Use {
    Use { writes: false, ..write(address) }
}

fn witness(access: Use) -> Use {
    Use { origin: Origin::OnPath, ..access }
}

fn atomic(address: u64) -> Use {
    Use { is_atomic: true, ..write(address) }
}

fn store(address: u64, origin: Origin) -> Use {
    Use { reads: false, origin, ..write(address) }
}

/// A number that looks random, for each thread, sample and purpose.
fn noise(thread: u64, sample: u64, purpose: u64) -> u64 {
    let mixed = (thread << 48 | purpose << 32 | sample).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32
}

struct Run {
    timeline: Timeline,
    /// Of the samples that are added next.
    period: u64,
}

impl Default for Run {
    fn default() -> Self {
        Self { timeline: Timeline::default(), period: PERIOD }
    }
}

impl Run {
    /// Threads with a CPU each, all the time. `uses` is told the thread and the number of the sample.
    fn parallel(threads: u64, uses: impl Fn(u64, u64) -> Vec<Use>) -> Self {
        Self::staggered(threads, PERIOD / threads, uses)
    }

    fn staggered(threads: u64, lag: u64, uses: impl Fn(u64, u64) -> Vec<Use>) -> Self {
        let mut run = Self::default();
        for (sample, thread) in (0..SAMPLES).flat_map(|sample| (0..threads).map(move |thread| (sample, thread))) {
            run.sample(1, thread, thread, sample * PERIOD + thread * lag, &uses(thread, sample));
        }
        run
    }

    fn sample(&mut self, pid: u32, tid: u64, cpu: u64, time: u64, uses: &[Use]) {
        let access = |&Use { address, size, reads, writes, is_atomic, origin }: &Use| Access {
            instruction: 0x400 + u64::from(is_atomic),
            address,
            size: Some(size),
            kind: AccessKind::new(reads, writes),
            is_atomic,
            is_on_stack: false,
            origin,
        };
        let (tid, cpu) = (tid as u32, Some(cpu as u32));
        let sample = Sample { pid, tid, cpu, time, period: self.period, ..Sample::default() };
        let accesses: Vec<Access> = uses.iter().map(access).collect();
        self.timeline.push(TimedSample::new(&sample, Decoding::Decoded, [0; 4]), &accesses);
    }

    fn analyse(self, presence: Presence) -> Analysis {
        let (tasks, mut windows) = (Tasks::default(), Windows::default());
        let mut detector = Detector::new(&tasks, presence, 64);
        let visit = &mut |window: Window| {
            detector.add(&window);
            Ok::<_, std::convert::Infallible>(())
        };
        let Ok(()) = windows.add(&self.timeline, 0, visit).and_then(|()| windows.finish(visit));
        detector.finish(|_| true, &|_| false)
    }

    fn judge(self) -> Analysis {
        self.analyse(Presence::Switches)
    }

    fn judge_rounds(self) -> Analysis {
        self.analyse(Presence::Rounds)
    }
}

/// As the timer would sample the program, and as ptrace would. The two must agree.
#[track_caller]
fn verdicts(threads: u64, uses: impl Fn(u64, u64) -> Vec<Use>) -> Vec<(Verdict, usize)> {
    let [timer, ptrace] = [Run::parallel(threads, &uses).judge(), Run::staggered(threads, 0, &uses).judge_rounds()]
        .map(|analysis| {
            assert!(analysis.coverage.unwrap().in_parallel >= 200);
            analysis.lines.iter().map(|line| (line.verdict, line.line_count)).collect::<Vec<_>>()
        });
    assert_eq!(timer, ptrace);
    timer
}

const FALSE_LINE: [(Verdict, usize); 1] = [(Verdict::FalseSharing, 1)];
const TRUE_LINE: [(Verdict, usize); 1] = [(Verdict::TrueSharing, 1)];

#[test]
fn bytes_decide_between_false_and_true() {
    let sized = |size| move |thread, _| vec![Use { size, ..write(LINE + thread * 4) }];
    assert_eq!(verdicts(2, sized(4)), FALSE_LINE);
    assert_eq!(verdicts(2, sized(5)), TRUE_LINE);
    assert_eq!(verdicts(4, sized(4)), FALSE_LINE);
    assert_eq!(verdicts(2, |thread, _| vec![write(LINE + thread * 64)]), []);
}

#[test]
fn tasks_that_change_threads_keep_their_own_bytes() {
    for stay in [20, 400] {
        let migrating = |thread, sample| vec![write(LINE + (thread + sample / stay) % 2 * 8)];
        assert_eq!(verdicts(2, migrating), [(Verdict::FalseSharing, 1)], "{stay}");
    }
    let at_random = |thread, sample| vec![write(LINE + noise(thread, sample, 0) % 4 * 8)];
    assert_eq!(verdicts(2, at_random), [(Verdict::TrueSharing, 1)]);
}

#[test]
fn a_guess_counts_only_if_its_thread_is_seen_to_make_it_true_around_then() {
    // The threads overlap for the first 500 samples. The quiet one goes on alone, and is seen at `address` then.
    let verdicts = |sightings: &[u64], address| {
        let mut run = Run::default();
        for sample in 0..8000 {
            if sample < 500 {
                run.sample(1, 0, 0, sample * PERIOD, &[write(LINE)]);
            }
            let quiet = match sightings.contains(&sample) {
                true => witness(write(address)),
                false => Use { origin: Origin::Guessed, ..write(LINE + 8) },
            };
            run.sample(1, 1, 1, sample * PERIOD + PERIOD / 2, &[quiet]);
        }
        run.judge().lines.iter().map(|line| line.verdict).collect::<Vec<_>>()
    };
    assert_eq!(verdicts(&[1000, 2000, 3000], LINE + 8), [Verdict::FalseSharing]);
    assert_eq!(verdicts(&[1000, 2000], LINE + 8), [], "too seldom");
    assert_eq!(verdicts(&[5000, 6000, 7000], LINE + 8), [], "too late");
    assert_eq!(verdicts(&[1000, 2000, 3000], LINE + 16), [], "elsewhere");
}

#[test]
fn one_writer_is_needed_and_enough() {
    assert_eq!(verdicts(2, |thread, _| vec![read(LINE + thread * 8)]), []);
    let one_writer = |thread, _| vec![if thread == 0 { write(LINE) } else { read(LINE + 8) }];
    assert_eq!(verdicts(2, one_writer), FALSE_LINE);
    let crowd = Run::parallel(12, one_writer).judge();
    assert!(crowd.lines[0].samples > 11 * SAMPLES, "every reader waits for the one writer");
}

#[test]
fn waiting_for_a_flag_that_is_seldom_written_is_true_sharing() {
    let spin =
        |thread, sample| vec![if noise(thread, sample, 0).is_multiple_of(30) { write(LINE) } else { read(LINE) }];
    assert_eq!(verdicts(2, spin), TRUE_LINE);
}

#[test]
fn own_bytes_next_to_a_lock_that_both_take_are_true_sharing() {
    assert_eq!(verdicts(2, |thread, _| vec![witness(write(LINE)), write(LINE + 8 + thread * 8)]), TRUE_LINE);
}

#[test]
fn a_constant_beside_a_lock_is_falsely_shared_only_by_those_who_never_take_it() {
    let often_waits_for_kind = |lock: u64, thread, sample| match noise(thread, sample, 0) % 5 {
        0..2 => vec![atomic(lock)],
        2 => vec![write(lock)],
        _ => vec![read(lock + 16)],
    };
    assert_eq!(verdicts(2, |thread, sample| often_waits_for_kind(LINE, thread, sample)), TRUE_LINE);
    assert_eq!(verdicts(2, |thread, sample| often_waits_for_kind(LINE + 32 * thread, thread, sample)), FALSE_LINE);
}

/// The one finding of two threads, as the timer would sample them. ptrace must give the same verdict and cost.
#[track_caller]
fn finding(uses: impl Fn(u64, u64) -> Vec<Use>) -> Contended {
    let [timer, ptrace] = [Run::parallel(2, &uses).judge(), Run::staggered(2, 0, &uses).judge_rounds()].map(|found| {
        let [line] = &found.lines[..] else { panic!("{:?}", found.lines) };
        assert!(line.cost.low <= line.cost.percent && line.cost.percent <= line.cost.high);
        line.clone()
    });
    assert_eq!((timer.verdict, timer.mixed), (ptrace.verdict, ptrace.mixed));
    assert!((timer.cost.percent - ptrace.cost.percent).abs() < 2.0);
    timer
}

/// The second thread makes `rare` in one sample of so many, and the first makes `busy` in all.
fn beside(busy: Use, rare: Use, one_in: u64) -> Contended {
    finding(|thread, sample| match thread {
        0 => vec![busy],
        _ => Vec::from_iter(sample.is_multiple_of(one_in).then_some(rare)),
    })
}

#[test]
fn the_cost_is_twice_the_time_of_the_rarer_side() {
    let [rare, frequent] = [25, 2].map(|one_in| beside(atomic(LINE), read(LINE + 8), one_in));
    assert_eq!(
        [&rare, &frequent].map(|line| (line.cost.percent.round(), line.is_minor())),
        [(4.0, true), (50.0, false)]
    );
    assert!(rare.percent > 50.0 && rare.cost.high < 5.5 && rare.cost.low > 2.5);
}

#[test]
fn plain_stores_cost_nothing_alone_but_slow_a_reader() {
    let alone = finding(|thread, _| vec![store(LINE + 8 * thread, Origin::Blamed)]);
    assert_eq!((alone.verdict, alone.cost.percent, alone.percent.round()), (Verdict::FalseSharing, 0.0, 100.0));
    assert_eq!(beside(read(LINE), store(LINE + 8, Origin::Recent), 20).cost.percent.round(), 50.0);
    assert_eq!(beside(read(LINE), store(LINE + 8, Origin::Imminent), 20).cost.percent.round(), 17.0);
    let with_private = |thread: u64, _| {
        vec![store(LINE + 8 * thread, Origin::Blamed), store(0x9000 + 0x1000 * thread, Origin::Recent)]
    };
    assert!(finding(with_private).cost.percent > 99.0);
}

#[test]
fn a_fences_time_goes_to_the_store_before_it_unless_its_own_line_is_contended() {
    let before = |fence: u64, thread: u64| vec![atomic(fence), store(LINE + 8 * thread, Origin::Awaited)];
    let line = finding(|thread, _| before(0x9000 + 0x1000 * thread, thread));
    assert_eq!((line.verdict, line.cost.percent.round()), (Verdict::FalseSharing, 100.0));
    let lines = Run::parallel(2, |thread, _| before(0x9000, thread)).judge().lines;
    let costs = Vec::from_iter(lines.iter().map(|line| (line.verdict, line.cost.percent.round())));
    assert_eq!(costs, [(Verdict::TrueSharing, 100.0), (Verdict::FalseSharing, 0.0)]);
}

#[test]
fn spinning_is_waiting_but_what_it_does_to_a_neighbour_is_a_cost() {
    let poll = Use { origin: Origin::Polled, ..read(LINE) };
    let [rare, busy] = [25, 1].map(|one_in| beside(poll, atomic(LINE + 8), one_in).cost);
    assert_eq!([rare.percent, busy.percent, busy.waiting.unwrap()].map(f64::round), [2.0, 50.0, 50.0]);
}

#[test]
fn a_line_with_both_kinds_of_sharing_is_mixed() {
    let in_phases = finding(|thread, sample| vec![atomic(if sample < 1300 { LINE } else { LINE + 8 + 8 * thread })]);
    let shared = Vec::from_iter(in_phases.groups.iter().map(|group| group.is_truly_shared));
    assert_eq!((in_phases.verdict, in_phases.mixed, shared), (Verdict::FalseSharing, true, vec![true, false, false]));
    let counted = |thread, sample| vec![[atomic(LINE), read(LINE + 8)][noise(thread, sample, 0) as usize % 2]];
    assert!(finding(counted).mixed);
}

#[test]
fn an_array_of_mixed_lines_is_mixed() {
    let array = finding(|thread, sample| {
        let line = LINE + 64 * (noise(thread, sample, 1) % 8);
        vec![[atomic(line), read(line + 8)][noise(thread, sample, 0) as usize % 2]]
    });
    assert_eq!((array.verdict, array.mixed, array.line_count), (Verdict::FalseSharing, true, 8));
}

#[test]
fn a_check_for_a_null_pointer_does_not_share_the_first_field() {
    let line = finding(|thread, _| vec![atomic(LINE + 8 * thread), witness(Use { size: 1, ..read(LINE) })]);
    assert_eq!((line.verdict, line.mixed), (Verdict::FalseSharing, false));
}

#[test]
fn the_rarer_side_bounds_the_cost_when_the_tasks_change_threads() {
    let line = finding(|thread, sample| match (thread + sample / 400) % 2 {
        0 => vec![atomic(LINE)],
        _ => Vec::from_iter(sample.is_multiple_of(3).then_some(read(LINE + 8))),
    });
    assert_eq!((line.verdict, line.groups.len()), (Verdict::FalseSharing, 2));
    assert!((30.0..35.0).contains(&line.cost.percent) && line.percent > 60.0, "{line:?}");
}

#[test]
fn a_sweep_over_interleaved_elements_is_one_costly_finding() {
    // A sample shows a few turns of the loop, somewhere in an array of 4,096 lines.
    let sweep = |element: fn(u64, u64) -> u64| {
        move |thread, sample| {
            let access = |turn| write(LINE + 8 * element(thread, noise(thread, sample, 0) % 16_380 + turn));
            [access(0)].into_iter().chain((1..4).map(access).map(witness)).collect()
        }
    };
    let array = finding(sweep(|thread, turn| 2 * turn + thread));
    assert_eq!(array.interleaving, Some(Interleaving { element_size: 8, stride: 16 }));
    assert!(array.verdict == Verdict::FalseSharing && array.cost.percent > 80.0 && array.line_count > 4000);
    assert_eq!(verdicts(2, sweep(|thread, turn| turn + 16_384 * thread)), [], "a half each");
    assert_eq!(verdicts(2, sweep(|thread, turn| 16 * turn + 9 * thread)), [], "a line each");
}

#[test]
fn a_few_minor_lines_of_the_same_code_add_up() {
    let line = finding(|thread, sample| match noise(thread, sample, 0) % 14 {
        line @ 0..3 => vec![write(LINE + 64 * line + 8 * thread)],
        _ => vec![],
    });
    assert_eq!((line.verdict, line.line_count, line.is_minor()), (Verdict::FalseSharing, 3, false));
}

#[test]
fn a_witness_shows_a_partner_that_never_waits() {
    let run = Run::parallel(2, |thread, sample| match thread {
        0 => vec![write(LINE)],
        _ if noise(thread, sample, 0).is_multiple_of(50) => vec![witness(write(LINE + 8))],
        _ => vec![],
    });
    let analysis = run.judge();
    let touches: Vec<_> =
        analysis.lines[0].touches.iter().map(|touch| (touch.data.address, touch.tid, touch.samples > 0)).collect();
    assert_eq!(touches, [(LINE, 0, true), (LINE + 8, 1, false)]);
    assert_eq!(analysis.coverage.unwrap().with_address, SAMPLES);
}

#[test]
fn a_minor_line_is_left_out() {
    let one_in = |gap| {
        move |thread, sample| {
            if noise(thread, sample, 0).is_multiple_of(gap) { vec![write(LINE + thread * 8)] } else { vec![] }
        }
    };
    assert_eq!(verdicts(2, one_in(15)), FALSE_LINE);
    assert_eq!(verdicts(2, one_in(400)), []);
}

#[test]
fn clear_false_sharing_needs_a_smaller_share_than_true_sharing() {
    let verdicts = |one_in: u64, stride: u64| {
        let mut run = Run::default();
        for (sample, thread) in (0..20_000u64).flat_map(|sample| [(sample, 0), (sample, 1)]) {
            let (used, is_blamed) = (write(LINE + stride * thread), sample % one_in == 100);
            let uses = Some(if is_blamed { used } else { witness(used) })
                .filter(|_| is_blamed || noise(thread, sample, 0).is_multiple_of(3));
            run.sample(1, thread, thread, sample * PERIOD + thread * PERIOD / 2, uses.as_slice());
        }
        run.judge().lines.iter().map(|line| line.verdict).collect::<Vec<_>>()
    };
    assert_eq!((verdicts(160, 0), verdicts(800, 0)), (vec![Verdict::TrueSharing], vec![]));
    assert_eq!((verdicts(800, 8), verdicts(1600, 8)), (vec![Verdict::FalseSharing], vec![]));
}

#[test]
fn threads_that_swap_lines_do_not_contend() {
    for turn in [2, 7, 100] {
        assert_eq!(
            verdicts(2, |thread, sample| vec![write(LINE + (sample / turn + thread) % 2 * 64 + thread * 8)]),
            []
        );
    }
}

#[test]
fn threads_that_sleep_in_turns_are_never_parallel() {
    let mut run = Run::default();
    for sample in 0..SAMPLES {
        let (thread, time) = (sample % 2, (sample + 1) * PERIOD);
        let switch = |time, is_out| Switch { cpu: thread as u32, time, pid: 1, tid: thread as u32, is_out };
        run.timeline.switches.extend([switch(time - PERIOD / 3, false), switch(time + PERIOD / 3, true)]);
        run.sample(1, thread, thread, time, &[write(LINE + thread * 8)]);
    }
    let analysis = run.judge();
    assert_eq!((analysis.lines.len(), analysis.coverage.unwrap().in_parallel), (0, 0));
}

#[test]
fn a_thread_that_keeps_its_cpu_without_samples_is_not_running_its_own_code() {
    let mut run = Run::default();
    for sample in 0..SAMPLES {
        let thread = sample / 20 % 2;
        run.sample(1, thread, thread, sample * PERIOD, &[write(LINE + thread * 8)]);
    }
    let analysis = run.judge();
    assert_eq!((analysis.lines.len(), analysis.coverage.unwrap().in_parallel), (0, 0));
}

#[test]
fn one_cpu_and_separate_processes_are_not_parallel() {
    for (cpus, processes) in [(1, 1), (2, 2)] {
        let mut run = Run::default();
        for (sample, thread) in (0..SAMPLES).zip([0, 1].into_iter().cycle()) {
            run.sample(thread as u32 % processes, thread, thread % cpus, sample * PERIOD, &[write(LINE + thread * 8)]);
        }
        let analysis = run.judge();
        assert_eq!((analysis.lines.len(), analysis.coverage.unwrap().in_parallel), (0, 0));
    }
}

#[test]
fn a_share_is_of_time_whatever_the_rate_was() {
    const SECOND: u64 = 1_000_000_000;
    // The rate drops after 4 seconds, as the recorder's does.
    let share_of_a_fifth_of_a_second = |from: u64| {
        let (mut run, mut time) = (Run::default(), 0);
        while time < 5 * SECOND {
            run.period = if time < 4 * SECOND { PERIOD } else { 6 * PERIOD };
            for thread in 0..2 {
                let shared = Some(write(LINE + 8 * thread)).filter(|_| (from..from + SECOND / 5).contains(&time));
                run.sample(1, thread, thread, time + thread * run.period / 2, shared.as_slice());
            }
            time += run.period;
        }
        (run.judge().lines[0].percent * 10.0).round()
    };
    assert_eq!([SECOND, 9 * SECOND / 2].map(share_of_a_fifth_of_a_second), [40.0, 40.0]);
}

#[test]
fn no_sample_is_lost_or_counted_twice_between_windows() {
    const LONG: u64 = 60_000;
    let mut run = Run::default();
    for (sample, thread) in (0..LONG).flat_map(|sample| [(sample, 0), (sample, 1)]) {
        run.sample(1, thread, thread, sample * PERIOD + thread * PERIOD / 2, &[write(LINE + 8 * thread)]);
    }
    let analysis = run.judge();
    let [line] = &analysis.lines[..] else { panic!("{:?}", analysis.lines) };
    // Only the very first and the very last sample lack a partner on both sides.
    assert_eq!((analysis.samples, line.samples, line.verdict), (2 * LONG, 2 * LONG - 2, Verdict::FalseSharing));
    assert_eq!(line.touches.iter().map(|touch| touch.samples).sum::<u64>(), line.samples);
}

#[test]
fn past_the_limit_on_lines_the_busiest_are_kept_and_the_rest_are_counted() {
    let mut run = Run::default();
    for (sample, thread) in (0..130_000).flat_map(|sample| [(sample, 0), (sample, 1)]) {
        // The threads sweep through memory together, and come back to one line for a part of the run.
        let is_hot = (20_000..22_000).contains(&sample);
        let line = if is_hot { LINE } else { (1 << 30) + 64 * sample };
        let uses = [write(line), witness(write(line + 64))];
        run.sample(1, thread, thread, sample * PERIOD + thread * PERIOD / 2, &uses);
    }
    let analysis = run.judge();
    assert!(analysis.lines.iter().any(|line| line.touches[0].data.address == LINE && line.samples > 3900));
    assert!(analysis.notes[0].contains("more than 65536 cache lines"), "{:?}", analysis.notes);
}

/// Four random cells for each sample, of which the first is blamed.
fn in_array(cell: impl Fn(u64, u64, u64) -> u64) -> impl Fn(u64, u64) -> Vec<Use> {
    move |thread, sample| {
        let access = |nth| write(LINE + 8 * cell(thread, sample, noise(thread, sample, nth)));
        [access(0)].into_iter().chain((1..4).map(access).map(witness)).collect()
    }
}

#[test]
fn an_array_is_one_finding_however_thin_its_lines_are() {
    for lines in [16, 256, 1024] {
        for (owners, verdict) in [(2, Verdict::FalseSharing), (1, Verdict::TrueSharing)] {
            let uses = in_array(|thread, _, random| random % (8 * lines / owners) * owners + thread % owners);
            for analysis in [Run::parallel(2, &uses).judge(), Run::staggered(2, 0, &uses).judge_rounds()] {
                let [array] = &analysis.lines[..] else { panic!("{} findings in {lines} lines", analysis.lines.len()) };
                assert_eq!((array.verdict, array.line_count as u64 > lines / 4), (verdict, true), "{lines} lines");
            }
        }
    }
}

#[test]
fn threads_that_swap_arrays_do_not_contend() {
    let swapping = in_array(|thread, sample, random| (sample / 20 + thread) % 2 * 1024 + random % 512 * 2 + thread);
    assert_eq!(verdicts(2, swapping), []);
}

#[test]
fn a_lost_address_is_filled_in_only_where_it_is_steady() {
    let lost_but_for_some = |address: fn(u64) -> u64| {
        Run::parallel(2, move |thread, sample| match sample % 100 {
            0 => vec![witness(write(address(sample) + thread * 8))],
            _ => vec![Use { address: None, ..write(0) }],
        })
    };
    assert!(lost_but_for_some(|_| LINE).judge().lines[0].samples > 3900);
    assert_eq!(lost_but_for_some(|sample| LINE + sample / 200 % 2 * 64).judge().coverage.unwrap().with_address, 0);
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn any_samples_give_sound_findings(
        samples in prop::collection::vec((0..3u64, 0..3u64, 0..200u64, 1..300u16, any::<bool>()), 0..300),
        switches in prop::collection::vec((0..3u32, 0..3u32, any::<u8>(), any::<bool>()), 0..20),
        (top, step, in_rounds) in (prop::sample::select(vec![0, u64::MAX]), 0..3u64, any::<bool>()),
    ) {
        let mut run = Run::default();
        for (number, &(tid, cpu, address, size, writes)) in (0..).zip(&samples) {
            run.sample(1, tid, cpu, top ^ (number * step / 2), &[Use { size, writes, ..write(top ^ address) }]);
        }
        let switch = |(tid, cpu, time, is_out): (_, _, u8, _)| Switch { cpu, time: top ^ u64::from(time), pid: 1, tid, is_out };
        run.timeline.switches.extend(switches.into_iter().map(switch));
        let analysis = if in_rounds { run.judge_rounds() } else { run.judge() };
        prop_assert!(analysis.lines.iter().map(|line| line.samples).sum::<u64>() <= samples.len() as u64);
        prop_assert!(analysis.lines.iter().all(|line| !line.touches.is_empty()));
    }
}
