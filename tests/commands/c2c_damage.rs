//! Recordings of samples that are cut, compressed, damaged, or of something else.

use crate::c2c_findings::{HEAP, duel, heap};
use crate::support::recording::{word, words};
use crate::support::samples::{PID, Samples, load, store};
use crate::support::{Recording, percache};

fn contended() -> Samples {
    duel(heap(Samples::intel()), store(HEAP + 8), load(HEAP))
}

fn records(file: &Recording) -> &[u8] {
    &file.0[word(&file.0, 5)..][..word(&file.0, 6)]
}

#[test]
fn a_cut_file_reports_what_it_holds_and_says_so() {
    let whole = contended().file();
    let end = word(&whole.0, 5) + word(&whole.0, 6);
    whole.cut(end - 1).percache("c2c report").ok().says("49 samples").says("FALSE SHARING").says("cut short");
    whole.cut(end + 3).percache("c2c report").ok().says("50 samples").says("cut short");
    let pipe = contended().pipe();
    pipe.cut(pipe.0.len() - 1).percache("c2c report --stats").ok().says("Total records : 49").says("cut short");
    whole.percache("c2c report").ok().never_says("cut short");
}

#[test]
fn other_samples_are_refused_with_what_the_file_holds() {
    for command in ["c2c report", "c2c report --stdio"] {
        let output = Samples::cycles().repeat(3, load(0)).file().percache(command).exits(1);
        output.says("perf.data has no memory samples: it holds 3 samples of cycles");
        Samples::intel()
            .round()
            .file()
            .percache(command)
            .exits(1)
            .says("no memory samples: it holds 0 samples of cpu/mem-loads");
    }
    let counted = Recording(include_bytes!("../fixtures/recording-1/command.data").to_vec());
    counted.percache("c2c report").exits(1).says("no memory samples: it holds counts of").says("percache stat report");
    percache("c2c report -i /dev/zero").exits(1).says("is not a perf.data file");
}

#[test]
fn what_was_skipped_or_lost_is_counted() {
    let samples = contended()
        .record(55, 0, &[0; 8])
        .record(55, 0, &[])
        .record(9, 2, &words(&[1, 0]))
        .record(10, 2, &[0; 8])
        .lost(7);
    let output = samples.add(load(HEAP)).file().percache("c2c report").ok();
    output.says("51 samples").says("unknown type (55): 2").says("malformed records: 2").says("lost while recording: 7");
}

#[test]
fn records_are_whole_across_compressed_ones() {
    let expected = contended().file().percache("c2c report --stdio").ok().stdout;
    let stream = zstd::encode_all(records(&contended().file()), 1).unwrap();
    let old = stream.chunks(50).fold(Samples::intel(), |samples, piece| samples.record(81, 0, piece));
    let sized = |piece: &[u8]| [&words(&[piece.len() as u64]), piece, &[0; 3]].concat();
    let new = stream.chunks(50).fold(Samples::intel(), |samples, piece| samples.record(83, 0, &sized(piece)));
    for recording in [old.file(), new.file(), new.pipe()] {
        assert_eq!(recording.percache("c2c report --stdio").ok().never_says("note").stdout, expected);
    }
    contended()
        .record(81, 0, b"not zstd at all")
        .file()
        .percache("c2c report")
        .ok()
        .says("compressed records are damaged");
}

#[test]
fn a_file_that_inflates_without_end_is_refused() {
    let stream = zstd::encode_all(std::io::Read::take(std::io::repeat(8), 300 << 20), 1).unwrap();
    let samples = stream.chunks(60_000).fold(Samples::intel(), |samples, piece| samples.record(81, 0, piece));
    samples.file().percache("c2c report").exits(1).says("inflates to over 200 times its size");
}

#[test]
fn a_sample_is_placed_by_its_time_and_not_by_its_position() {
    let late_mapping = duel(Samples::intel().at(5000), store(HEAP + 8), load(HEAP)).at(0).map(
        PID,
        HEAP..HEAP + 0x1000,
        0,
        "rw-s",
        "/ring",
    );
    late_mapping
        .at(1 << 40)
        .anonymous(PID, HEAP..HEAP + 0x1000)
        .file()
        .percache("c2c report")
        .ok()
        .says("mapping of ring");
}

#[test]
fn no_changed_word_ends_in_a_crash() {
    let spe = heap(Samples::spe())
        .fork(PID, 200, 200)
        .repeat(3, load(HEAP).from(9).physical(64))
        .add(store(HEAP).by(200, 200));
    let intel = heap(Samples::intel())
        .repeat(3, load(HEAP).from(crate::support::samples::source::HITM | 0x840))
        .add(store(HEAP).by(PID, 101));
    let mut seed = 0x5eed_u64;
    for round in 0..120 {
        let mut recording = [spe.file(), intel.file(), intel.pipe()][round % 3].clone();
        for _ in 0..4 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let (at, value) =
                (2 + (seed >> 33) as usize % (recording.0.len() / 8 - 2), [0, u64::MAX, 1 << 63, seed][round / 3 % 4]);
            crate::support::recording::set_word(&mut recording.0, at, value);
        }
        let output = recording.percache(["c2c report", "c2c report --show-all -N -c tid,iaddr"][round / 12 % 2]).run();
        assert!(
            output.status == 0 && !output.stdout.is_empty()
                || output.status == 1 && output.stderr.contains("perf.data "),
            "{output}"
        );
    }
}
