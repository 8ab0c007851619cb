//! `--format sarif`, `markdown` and `github`.

use serde_json::{Value, json};

use crate::c2c_findings::{HEAP, duel, heap, program, program_of, table_duel};
use crate::c2c_gate::heap_of;
use crate::support::samples::{PID, Samples, Spin, load, store};
use crate::support::*;

const GATE: &str = "c2c report --fail-on false-sharing";

fn results(output: &Output) -> Vec<Value> {
    output.json()["runs"][0]["results"].as_array().unwrap().clone()
}

fn place(location: &Value) -> String {
    let physical = &location["physicalLocation"];
    format!("{}:{}", physical["artifactLocation"]["uri"].as_str().unwrap(), physical["region"]["startLine"])
}

/// Adds this many samples on private data to each of the two threads.
fn with_private_work(samples: Samples, count: usize) -> Samples {
    let (own, other) = (load(HEAP).weight(10), load(HEAP + 256).weight(10).by(PID, 101).cpu(2));
    (0..count).fold(samples.anonymous(PID, HEAP..HEAP + 0x1000), |samples, _| samples.add(own).add(other))
}

#[test]
fn an_alert_is_on_the_declaration_with_a_path_from_the_root_of_the_repository() {
    let Some(program) = program("-g") else { return };
    let (recording, root) = (table_duel(&program).file(), program.path.parent().unwrap().display());
    let report = |format: &str| {
        let run = recording.percache(&format!("{GATE} --format {format}"));
        run.after_shell(&format!("mkdir -p {root}/.git {root}/sub; cp perf.data {root}/sub; cd {root}/sub"))
    };
    let found = results(&report("sarif").exits(3));
    assert_eq!((found.len(), &found[0]["ruleId"], &found[0]["level"]), (1, &json!("false-sharing"), &json!("error")));
    assert_eq!(place(&found[0]["locations"][0]), "program.c:1");
    let related: Vec<String> = found[0]["relatedLocations"].as_array().unwrap().iter().map(place).collect();
    assert_eq!(related[..2], ["program.c:4", "program.c:8"]);
    report("github").exits(3).says("::error file=program.c,line=1,title=False sharing::False sharing in `table`");
    let on_github = [("GITHUB_SERVER_URL", "https://git.test"), ("GITHUB_REPOSITORY", "a/b"), ("GITHUB_SHA", "c0ffee")];
    let summary = on_github.into_iter().fold(report("markdown"), |run, (name, value)| run.env(name, value)).exits(3);
    summary
        .says("## percache c2c: the gate fails")
        .says("[`program.c:8`](https://git.test/a/b/blob/c0ffee/program.c#L8)");
    assert!(
        summary.stdout.contains("```text\n(global) table[].stats.hits\n(global) table[].stats.misses\n```"),
        "{summary}"
    );
}

#[test]
fn levels_follow_the_gate() {
    let Some(program) = program("-g") else { return };
    let recording = with_private_work(table_duel(&program), 100).file();
    let cases = [
        ("", "warning", Some("::warning ")),
        ("--fail-on true-sharing", "warning", Some("::warning ")),
        ("--fail-on false-sharing --threshold 100", "note", Some("::notice ")),
        ("--fail-on false-sharing --baseline known", "note", None),
    ];
    for (flags, level, command) in cases {
        let report = |format| {
            recording.percache(&format!("c2c report {flags} --format {format}")).with_file("known", b"table").ok()
        };
        let result = &results(&report("sarif"))[0];
        assert_eq!(
            (&result["level"], result["suppressions"] == json!([])),
            (&json!(level), command.is_some()),
            "{flags}"
        );
        let annotations = report("github").stdout;
        assert!(command.map_or(annotations.is_empty(), |command| annotations.starts_with(command)), "{annotations}");
    }
}

#[test]
fn a_fingerprint_outlives_addresses_lines_and_shares_and_tells_fields_apart() {
    let fingerprint = |source: String, more_samples| {
        let program = program_of(&source, "-g")?;
        let samples = with_private_work(table_duel(&program), more_samples);
        Some(results(&samples.file().percache("c2c report --format sarif").ok())[0]["partialFingerprints"].clone())
    };
    let source = crate::c2c_findings::SOURCE;
    let Some(first) = fingerprint(source.to_owned(), 100) else { return };
    assert_eq!(fingerprint(format!("char before[4096] = {{1}};\n\n{source}"), 150), Some(first.clone()));
    assert_ne!(fingerprint(source.replace("misses", "errors"), 100), Some(first));
}

#[test]
fn a_run_that_was_not_judged_is_clean_in_no_format() {
    let recording = duel(heap(Samples::intel()), store(HEAP), load(HEAP)).file();
    for (flags, status, level) in [("--comm typo", 0, "warning"), ("--comm typo --fail-on false-sharing", 4, "error")] {
        let report = |format| recording.percache(&format!("c2c report {flags} --format {format}")).exits(status);
        let run = &report("sarif").json()["runs"][0];
        assert_eq!(
            (&run["invocations"][0]["executionSuccessful"], &run["results"][0]["ruleId"]),
            (&json!(false), &json!("not-judged"))
        );
        report("github").says(&format!("::{level} title=percache c2c did not judge the run::")).says("named typo");
        report("markdown")
            .says("## percache c2c: the run was not judged")
            .says("named typo")
            .never_says("No contended");
    }
}

#[test]
fn markdown_warns_in_place_of_the_all_clear_when_a_run_proves_nothing() {
    let report = |samples: Samples| samples.file().percache(&format!("{GATE} --format markdown"));
    let program = || Samples::timer().spinner(100, "/app/pair");
    let spin = Spin { milliseconds: 100, cpus: &[0, 1], stride: 64 };
    let cases = [
        (report(program()).ok(), "No program ran long enough"),
        (report(program().spin(100, Spin { cpus: &[1, 1], ..spin })).exits(4), "This run cannot be judged"),
    ];
    for (output, warning) in cases {
        assert!(output.never_says("No contended").stdout.contains(&format!("\n> [!WARNING]\n> {warning}")), "{output}");
    }
    report(program().spin(100, spin)).ok().says("No contended").never_says("[!WARNING]");
}

#[test]
fn a_clean_run_has_no_alert() {
    let recording = heap(Samples::intel()).repeat(300, load(HEAP)).repeat(300, store(HEAP)).file();
    let report = |format| recording.percache(&format!("{GATE} --format {format}")).ok();
    let run = &report("sarif").json()["runs"][0];
    assert_eq!((&run["invocations"][0]["executionSuccessful"], &run["results"]), (&json!(true), &json!([])));
    assert_eq!(report("github").stdout, "");
    report("markdown").says("the gate passes").says("No contended cache line was found.");
}

#[test]
fn the_annotations_that_github_would_drop_are_counted_instead() {
    let lines = (0..14).fold(heap(Samples::intel()), |samples, line| {
        duel(samples, store(HEAP + 64 * line + 8), load(HEAP + 64 * line))
    });
    let output = lines.file().percache(&format!("{GATE} --threshold 0 --format github")).exits(3);
    assert_eq!(output.stdout.lines().filter(|line| line.starts_with("::error ")).count(), 10);
    output.says("There are 5 more findings");
}

#[test]
fn a_summary_stays_within_what_github_takes() {
    let recording = duel(heap(Samples::intel()), store(HEAP + 8), load(HEAP)).file();
    let baseline: String = ('a'..='t').map(|letter| letter.to_string().repeat(52_000) + "\n").collect();
    let run = recording.percache(&format!("{GATE} --format markdown --baseline known"));
    let output = run.with_file("known", baseline.as_bytes()).exits(3);
    assert!(
        output.stdout.len() < 1 << 19
            && output.stdout.contains("the gate fails")
            && output.stdout.contains("too long to show")
    );
}

#[test]
fn names_from_the_program_stay_text() {
    let name = "\n::error::%0A|`";
    let recording = duel(heap_of(name), store(HEAP + 8), load(HEAP)).file();
    let annotations = recording.percache("c2c report --format github").ok();
    assert_eq!(annotations.stdout.lines().count(), 1, "{annotations}");
    annotations.says("heap of \\n::error::%250A|`");
    let summary = recording.percache("c2c report --format markdown").ok();
    assert!(summary.stdout.contains("the heap of `\\n::error::%0A\\|` |"), "{summary}");

    let recording = duel(heap_of("[a](b){0} <i>"), store(HEAP + 8), load(HEAP)).file();
    let result = &results(&recording.percache("c2c report --format sarif").ok())[0];
    assert!(result["message"]["text"].as_str().unwrap().contains("[a\\]\\(b){{0}} <i>"), "{result}");
    assert_eq!(place(&result["locations"][0]), "%5Ba%5D%28b%29%7B0%7D%20%3Ci%3E:1");
    recording.percache("c2c report --format markdown").ok().says("the heap of `[a](b){0}` `<i>`");

    let Some(program) = program_of(&format!("#line 1 \"a,b::c %.c\"\n{}", crate::c2c_findings::SOURCE), "-g") else {
        return;
    };
    let (recording, root) = (table_duel(&program).file(), program.path.parent().unwrap().display());
    let run = recording.percache("c2c report --format github").after_shell(&format!("cp perf.data {root}; cd {root}"));
    run.env("GITHUB_WORKSPACE", root).ok().says("::warning file=a%2Cb%3A%3Ac %25.c,line=");
}

#[test]
fn the_workloads_output_stays_out_of_the_report() {
    for format in ["sarif", "markdown", "github"] {
        let machine = Machine::with_pebs();
        let output = machine.sampled(&format!("c2c --format {format}")).pmu("SAMPLES", 200).script("echo chatter").ok();
        assert!(!output.stdout.contains("chatter") && output.stderr.contains("chatter"), "{output}");
    }
}

#[test]
fn other_commands_refuse_these_formats_by_name() {
    for command in ["stat", "stat report", "summary", "topology", "list", "doctor", "compare", "tables status"] {
        percache(&format!("{command} --format SARIF"))
            .exits(2)
            .says("--format SARIF is for the findings of `percache c2c`");
    }
}
