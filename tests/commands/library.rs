//! The public API, as another crate sees it.

use percache::{Count, ErrorKind, Level, Verdict, caches, count_per_cache, read_contended_lines, read_counts};

use crate::support::{kernel_allows, percache, skip};

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}.data", env!("CARGO_MANIFEST_DIR"))
}

fn total(counts: &[Count]) -> f64 {
    counts.iter().map(|count| count.value.clone().unwrap()).sum()
}

#[test]
fn the_caches_are_those_of_topology() {
    let listed = percache("topology --format json").ok().json();
    let expected =
        listed["caches"].as_array().unwrap().iter().map(|cache| [&cache["level"], &cache["cpus"]].map(Clone::clone));
    let got = caches().unwrap().into_iter().map(|cache| [cache.level.into(), serde_json::Value::from(cache.cpus)]);
    let sorted =
        |caches: Vec<_>| caches.iter().map(|cache| format!("{cache:?}")).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(sorted(got.collect()), sorted(expected.collect()));
}

#[test]
fn a_region_counts_itself_and_its_new_threads_and_nothing_else() {
    if !kernel_allows("count-user") {
        return;
    } else if caches().unwrap().is_empty() {
        return skip("the kernel describes no caches");
    }
    // Each has a mapping of its own, so even with huge pages there is a fault for each.
    let touch =
        || (0..300).map(|_| memmap2::MmapMut::map_anon(1).map(|mut page| (page[0] = 1, page))).collect::<Vec<_>>();
    let faults = |work: &dyn Fn()| total(&count_per_cache("page-faults:u", Level::Last, work).unwrap().1);
    assert!(faults(&|| ()) < 100.0);
    assert!((300.0..600.0).contains(&faults(&|| drop(touch()))));
    assert!((300.0..600.0).contains(&faults(&|| drop(std::thread::spawn(touch).join()))));
}

#[test]
fn an_unknown_event_fails_before_the_work() {
    let error = count_per_cache("page-fault5", Level::Last, || panic!("it ran")).unwrap_err();
    assert!(error.to_string().contains("page-faults") && error.kind() == ErrorKind::InvalidEvent, "{error:?}");
}

#[test]
fn a_recording_has_the_totals_that_report_prints() {
    for (name, level, flag) in
        [("per-cache", Some(Level::L2), "--per-cache=L2"), ("pipe", None, ""), ("command", None, "")]
    {
        let path = fixture(&format!("recording-1/{name}"));
        let output = percache(&format!("stat report --format json --summary {flag} -i")).args(&[&path]).ok();
        let printed = output.json_lines().pop().unwrap();
        let expected: Vec<_> = printed["rows"].as_array().unwrap().iter().map(|row| row["value"].as_f64()).collect();
        let got: Vec<_> = read_counts(&path, level).unwrap().into_iter().map(|count| count.value.ok()).collect();
        assert_eq!(got, expected, "{name}");
    }
    assert!(read_counts(fixture("samples-1/timer"), None).unwrap_err().to_string().contains("is a sampling recording"));
    assert!(read_counts("absent", None).unwrap_err().to_string().starts_with("absent cannot be opened"));
}

#[test]
fn no_contended_line_means_a_clean_run() {
    let lines = |name| read_contended_lines(fixture(&format!("samples-1/{name}")));
    let [line] = &lines("timer").unwrap()[..] else { panic!() };
    let fields: Vec<_> = line.accesses.iter().map(|access| access.field.as_deref().unwrap()).collect();
    assert!(line.verdict == Verdict::FalseSharing && fields[0].ends_with("hits") && fields[1].ends_with("misses"));
    assert_eq!(lines("timer-padded").unwrap(), []);
    assert!(lines("one-cpu").unwrap_err().to_string().contains("cannot be judged"));
}

#[test]
fn an_error_has_a_kind_that_needs_no_reading_of_its_text() {
    let not_a_recording = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml").to_owned();
    let files = ["absent".to_owned(), not_a_recording, fixture("recording-1/command"), fixture("samples-1/one-cpu")];
    assert_eq!(
        files.each_ref().map(|file| read_contended_lines(file).unwrap_err().kind()),
        [ErrorKind::Io, ErrorKind::InvalidRecording, ErrorKind::WrongRecording, ErrorKind::CannotJudge]
    );
    assert_eq!(
        files.each_ref().map(|file| read_counts(file, Some(Level::Last)).unwrap_err().kind()),
        [ErrorKind::Io, ErrorKind::InvalidRecording, ErrorKind::NoTopology, ErrorKind::WrongRecording]
    );
}
