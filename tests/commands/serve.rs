//! `percache serve`, scraped over loopback. Each scrape finds one more second on the fake PMU.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::support::*;

const SERVE: &str = "serve --listen 127.0.0.1:0";
const SCRAPE: &[u8] = b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n";

pub struct Served {
    running: Running,
    address: String,
}

/// By name and labels.
pub struct Page(pub BTreeMap<String, f64>);

impl Served {
    fn start(run: Run) -> Self {
        let mut running = run.start();
        Self { address: running.line_after("Serving http://").replace("/metrics", ""), running }
    }

    pub fn on(machine: &Machine, flags: &str) -> Self {
        Self::start(machine.percache(&format!("{SERVE} {flags}")))
    }

    fn send(&self, request: &[u8]) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(request).unwrap();
        stream
    }

    fn ask(&self, request: &[u8]) -> String {
        std::io::read_to_string(self.send(request)).unwrap()
    }

    pub fn scrape(&self) -> Page {
        let answer = self.ask(SCRAPE);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.1 200") && head.contains(&format!("Length: {}\r", body.len())), "{head}");
        let samples: Vec<_> =
            body.lines().filter_map(|line| line.strip_prefix("percache_")?.rsplit_once(' ')).collect();
        let page = Page(samples.iter().map(|(series, value)| (series.to_string(), value.parse().unwrap())).collect());
        assert_eq!(page.0.len(), samples.len(), "a series comes twice in {body}");
        page
    }

    /// Scrapes until something shows, and requires that no counter falls on the way.
    fn scrape_until(&self, shows: impl Fn(&Page, &Page) -> bool) -> Page {
        let last = std::cell::RefCell::new(self.scrape());
        wait_until(|| {
            let (earlier, now) = (last.replace(self.scrape()), last.borrow());
            let totals = now.0.iter().filter(|(series, _)| series.contains("_total"));
            totals
                .for_each(|(series, value)| assert!(earlier.0.get(series).is_none_or(|was| was <= value), "{series}"));
            shows(&earlier, &now)
        });
        last.into_inner()
    }

    pub fn stop(self) -> Output {
        self.running.signal("TERM");
        self.running.finish()
    }
}

impl Page {
    /// Of the series whose text holds each of these words.
    fn values(&self, words: &str) -> Vec<f64> {
        let chosen = self.0.iter().filter(|(series, _)| words.split(' ').all(|word| series.contains(word)));
        chosen.map(|(_, value)| *value).collect()
    }

    fn sum(&self, words: &str) -> f64 {
        self.values(words).iter().sum()
    }
}

#[test]
fn each_cache_has_its_raw_count_and_times() {
    let served = Served::on(&Machine::zen(), "-e cycles");
    for seconds in [1.0, 2.0] {
        let page = served.scrape();
        for l3 in 0..8 {
            let (socket, die, id) = (l3 / 4, l3 / 2, 2 * l3);
            let place = format!(r#"socket="{socket}",die="{die}",cache_level="3",cache_id="{id}""#);
            let of = |name| page.0[&format!(r#"event_{name}_total{{event="cycles",pmu="cpu",{place}}}"#)];
            let count = seconds * rate(CYCLES, zen_l3_cpus(l3));
            let expected = [count, count, 4.0 * seconds, 4.0 * seconds];
            assert_eq!(["raw", "scaled", "enabled_seconds", "running_seconds"].map(of), expected);
        }
    }
    assert_eq!(served.stop().status, 0);
}

#[test]
fn every_grouping_sums_to_the_whole() {
    let machine = Machine::zen();
    let groupings = [
        ("--global", 1, r#"pmu="cpu"}"#),
        ("--per-node", 4, r#"node="3""#),
        ("--per-socket", 2, r#"socket="1"}"#),
        ("--per-cache=l2", 16, r#"cache_level="2",cache_id="15""#),
        ("--cache-id sysfs", 8, r#"socket="1",die="3",cache_level="3",cache_id="22""#),
        ("--per-core", 16, r#"core="7",cache_level="3",cache_id="14""#),
        ("-A", 32, r#"socket="1",die="3",cpu="31",cache_level="3",cache_id="14""#),
    ];
    for (flags, places, labels) in groupings {
        let page = Served::on(&machine, &format!("-e cycles {flags}")).scrape();
        assert_eq!((page.values("raw").len(), page.sum("raw")), (places, rate(CYCLES, 0..32)), "{flags}");
        assert_eq!(page.values(&format!("raw {labels}")).len(), 1, "{flags}");
    }
    let page = Served::on(&Machine::zen().without_cpu_files("cache"), "-e cycles").scrape();
    assert_eq!(page.values(r#"raw socket="1"}"#).len(), 1);
}

#[test]
fn each_cpu_is_scaled_before_the_sum() {
    let machine = Machine::zen();
    let served =
        Served::start(machine.percache(&format!("{SERVE} -C 0-1 -e cycles,instructions/cpu=1/")).pmu("COUNTERS", 1));
    let page = served.scrape();
    assert_eq!(page.values(r#"raw "cycles""#), [rate(CYCLES, [0]) + rate(CYCLES, [1]) / 2.0]);
    assert_eq!(page.values(r#"scaled "cycles""#), [rate(CYCLES, [0, 1])]);
    assert_eq!(page.values(r#"seconds "cycles""#), [2.0, 1.5]);
}

#[test]
fn time_on_another_kind_of_core_is_not_made_up_for() {
    let machine = Machine::hybrid();
    let run = machine.percache(&format!("{SERVE} --global -e cycles -p {}", std::process::id()));
    let page = Served::start(run.pmu("VISITS", "0:750,4:250")).scrape();
    assert!(page.sum(r#"raw event="cycles",pmu="cpu_core""#) > 0.0 && page.sum(r#"raw "cpu_atom""#) > 0.0);
    assert_eq!(page.values("scaled"), page.values("raw"));
}

#[test]
fn an_uncore_event_has_its_unit_and_its_own_scope() {
    let page = Served::on(&Machine::hybrid(), "--per-cache=L2 -e uncore_imc/cas_count_read/").scrape();
    let expected = IMC.iter().map(|&pmu| rate((pmu, 0x304), [0]) * 64.0 / 1024.0 / 1024.0).sum();
    assert_close(&page.values(r#"scaled pmu="uncore_imc",unit="MiB",socket="0"}"#), &[expected]);
}

#[test]
#[cfg(feature = "builtin-tables")]
fn the_default_is_the_cache_group_with_the_values_of_stat() {
    let machine = Machine::zen4();
    let (page, report) = (Served::on(&machine, "").scrape(), machine.stat("-a --per-cache -M cache"));
    for metric in ["l1d_mpki", "l3_mpki", "cross_cache_pki"] {
        let values = page.values(&format!(r#"metric{{metric="{metric}" cache_id="0""#));
        assert_close(&values, &report.metric_values(metric)[..1]);
    }
    assert_close(&[page.sum(r#"scaled event="instructions""#)], &[rate(INSTRUCTIONS, 0..32)]);
    assert_eq!(page.values("metric_missing memory_read_bandwidth reason="), [1.0]);
}

#[test]
#[cfg(feature = "builtin-tables")]
fn a_metric_for_each_chip_names_its_chip() {
    let page = Served::on(&Machine::power9(), "--global -M PowerBUS_Frequency").scrape();
    let expected = 2.5e-7 * rate((HV_24X7, 0x20_0001_0001), [0]);
    assert_close(&page.values(r#"metric{metric="PowerBUS_Frequency_1" part="chip"#), &[expected]);
}

#[test]
fn an_event_that_a_hypervisor_withholds_has_no_count() {
    let machine = Machine::zen();
    let run = machine.percache(&format!("{SERVE} --global -e cycles,branches")).pmu("ONLY", 0);
    let served = Served::start(run);
    for page in [served.scrape(), served.scrape()] {
        assert_eq!(page.values("event_missing branches hypervisor"), [1.0]);
        assert!(page.values("raw_total branches").is_empty() && page.values("scaled_total branches").is_empty());
        assert!(page.sum("raw_total cycles") > 0.0);
    }
}

#[test]
fn what_cannot_be_counted_says_why_and_has_no_count() {
    let machine = Machine::zen();
    let served = Served::on(&machine, "-e cycles,LLC-loads");
    let page = served.scrape();
    assert_eq!(page.values("event_missing LLC-loads reason=\"this"), [1.0]);
    assert_eq!(page.values("_total LLC-loads"), [0.0; 0]);
    served.stop().says("Cannot count LLC-loads");
    machine.percache(&format!("{SERVE} -e LLC-loads")).exits(1).says("no such generic event").never_says("Serving");
    machine.percache(&format!("{SERVE} -e cycles")).unprivileged().exits(1).says("No supported events");

    let virtual_machine = Machine::zen().without_pmus("[ac][mp]*");
    virtual_machine.percache(&format!("{SERVE} -M cache")).exits(1).says("no core PMU");
    virtual_machine.percache(&format!("{SERVE} -M cache -G /")).exits(1).never_says("names more cgroups");
    assert_eq!(Served::on(&virtual_machine, "").scrape().values("raw page-faults").len(), 8);
}

#[test]
fn a_cache_keeps_its_label_and_its_total_while_its_first_cpu_leaves_and_returns() {
    let machine = Machine::zen();
    let served = Served::on(&machine, "-C 0-1 -e cycles");
    let before = served.scrape();
    let set_online = |online: &str, sharers: &str| {
        for cpu in [1, 16, 17] {
            machine.write(&format!("devices/system/cpu/cpu{cpu}/cache/index3/shared_cpu_list"), sharers);
        }
        let fresh = format!("{}/devices/system/cpu/online", machine.sysfs());
        fs::write(format!("{fresh}.new"), online).and_then(|()| fs::rename(format!("{fresh}.new"), fresh)).unwrap();
    };
    for (online, sharers, cpus) in [("1-31", "1,16-17", 1..2), ("0-31", "0-1,16-17", 0..2)] {
        set_online(online, sharers);
        let after = served.scrape_until(|was, now| now.sum("raw") - was.sum("raw") == rate(CYCLES, cpus.clone()));
        assert_eq!(after.0.keys().collect::<Vec<_>>(), before.0.keys().collect::<Vec<_>>());
    }
    served.stop().says("the counters were reopened");
}

#[test]
fn cgroups_are_followed_as_they_come_and_go() {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mount = |word| mounts.lines().find(|line| line.contains(word)).and_then(|line| line.split(' ').nth(1));
    let parent = mount("perf_event").or(mount(" cgroup2 ")).and_then(|root| tempfile::tempdir_in(root).ok());
    let Some(parent) = parent.map(tempfile::TempDir::keep) else { return skip("this user cannot make a cgroup") };
    let (name, odd) = (parent.file_name().unwrap().to_str().unwrap(), "job \"b\\");
    ["named", "job-a"].iter().for_each(|child| fs::create_dir(parent.join(child)).unwrap());
    let machine = Machine::zen();
    let served = Served::on(&machine, &format!("--global -e cycles --for-each-cgroup {name}/named,{name}/job.*"));
    assert_eq!(served.scrape().values("raw cgroup="), [rate(CYCLES, 0..32); 2]);

    ["named", "job-a"].iter().for_each(|child| fs::remove_dir(parent.join(child)).unwrap());
    fs::create_dir(parent.join(odd)).unwrap();
    let page = served.scrape_until(|_, now| now.values("job-a").is_empty() && now.sum(r#"raw \"b\\""#) > 0.0);
    assert_eq!(page.values("event_missing /named gone"), [1.0]);
    fs::create_dir(parent.join("named")).unwrap();
    let again = served.scrape_until(|_, now| now.sum("raw /named") > page.sum("raw /named"));
    assert!(again.values("missing").is_empty());
    [parent.join("named"), parent.join(odd), parent.clone()].iter().for_each(|path| fs::remove_dir(path).unwrap());
}

#[test]
fn every_cgroup_is_found_and_has_a_label_of_its_own() {
    use std::os::unix::ffi::OsStrExt;
    let names_and_labels: [(&[u8], &str); 7] = [
        (b"job\t", r"job\\t"),
        (br"job\t", r"job\\u{5c}t"),
        (b"job\xff", r"job\\x{ff}"),
        (b"job\xff/child", r"job\\x{ff}/child"),
        (b"job\xfe", r"job\\x{fe}"),
        (br"job\x{ff}", r"job\\x{5c}x{ff}"),
        (br"job\x2d1", r"job\\x2d1"),
    ];
    let machine = Machine::zen().with_cgroups(&[]);
    let root = std::path::Path::new(machine.sysfs()).join("fs/cgroup");
    for (name, _) in names_and_labels {
        fs::create_dir(root.join(std::ffi::OsStr::from_bytes(name))).unwrap();
    }
    let faults = rate((1, 2), 0..32);
    let page = Served::on(&machine, "--global -e page-faults --for-each-cgroup ^job").scrape();
    for (_, label) in names_and_labels {
        assert_eq!(page.values(&format!("raw cgroup=\"{label}\"")), [faults], "{label}");
    }
    assert_eq!(machine.stat("-a -e page-faults --for-each-cgroup ^job").values().len(), names_and_labels.len());
    assert_eq!(machine.stat(r"-a -e page-faults -G job\x{fe}").values(), [faults]);
}

#[test]
fn a_cgroup_confines_the_events_that_it_follows() {
    if !has_cgroups() {
        return;
    }
    let machine = Machine::zen();
    let page = Served::on(&machine, "--global -e cycles -G / -e instructions").scrape();
    assert_eq!(page.values(r#"raw cgroup="/""#), [rate(CYCLES, 0..32)]);
    assert_eq!(page.values(r#"raw "instructions",pmu="cpu"}"#), [rate(INSTRUCTIONS, 0..32)]);
    let page = Served::on(&machine, "-G /").scrape();
    assert_eq!(page.values("raw page-faults cgroup=").len(), 8);
    assert_eq!(page.values("raw cgroup="), page.values("raw"));
    for flags in ["-e cycles -G no-such", "--for-each-cgroup /,no-such", "--for-each-cgroup ^no-such.*"] {
        machine.percache(&format!("{SERVE} {flags}")).exits(1).says("there is no cgroup");
    }
}

#[test]
fn each_wrong_request_gets_its_status() {
    let served = Served::on(&Machine::zen(), "-e cycles");
    let (long, many) = ("a".repeat(20_000), "A: b\r\n".repeat(65));
    let requests = [
        ("GET / HTTP/1.0\r\n\r\n".to_owned(), 200),
        ("\x16\x03\x01\x02\x00\x01".to_owned(), 400),
        ("GET /metrics/../x HTTP/1.1\r\n\r\n".to_owned(), 404),
        (format!("POST /metrics HTTP/1.1\r\nContent-Length: 20000\r\n\r\n{long}"), 405),
        (format!("GET /{long}"), 431),
        (format!("GET /metrics HTTP/1.1\r\n{many}\r\n"), 431),
        ("GET /metr".to_owned(), 408),
    ];
    for (request, status) in requests {
        assert!(served.ask(request.as_bytes()).starts_with(&format!("HTTP/1.1 {status} ")), "{request:.40}");
    }
    let head = served.ask(b"HEAD /metrics?x=1 HTTP/1.1\r\n\r\n");
    assert!(head.ends_with("\r\n\r\n") && head.contains("version=0.0.4") && !head.contains("Length: 0"), "{head}");
}

#[test]
fn a_client_in_every_slot_does_not_keep_a_scrape_out() {
    let served = Served::on(&Machine::zen(), "-e cycles");
    let mut holders: Vec<TcpStream> = (0..300).map(|number| served.send(&SCRAPE[..number % 20])).collect();
    assert_eq!(served.scrape().sum("raw"), rate(CYCLES, 0..32));
    // The oldest made room, and was not left to run out of time.
    assert!(matches!(holders[0].read(&mut [0]), Ok(0) | Err(_)));
    assert_eq!(served.stop().status, 0);
}

#[test]
fn it_ends_with_its_target() {
    let machine = Machine::zen();
    machine.percache(&format!("{SERVE} -e cycles")).script("exit 7").exits(7);
    machine.percache(&format!("{SERVE} -e cycles -- no-such-program")).exits(1).says("cannot run");
    let served = Served::on(&machine, "-e cycles -- sleep 600");
    assert_eq!(served.scrape().sum("scaled"), rate(CYCLES, [0]));
    assert_eq!(served.stop().status, 143);

    let mut target = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let served = Served::on(&machine, &format!("-e cycles --per-thread -p {}", target.id()));
    assert_eq!(served.scrape().values(&format!(r#"raw tid="{}""#, target.id())), [rate(CYCLES, [0])]);
    target.wait().unwrap();
    assert_eq!(served.running.finish().says("The target has ended").status, 0);
}

#[test]
fn a_flag_that_cannot_apply_is_refused_by_name() {
    let machine = Machine::zen();
    let refusals = [
        ("-I 100", "--interval-print does not apply to serve"),
        ("-x,", "--field-separator does not apply"),
        ("--no-scale", "exports both"),
        ("--bpf-counters", "needs BPF"),
        ("--listen example:80", "give an IP address"),
        ("--per-thread -e cycles", "needs -p or -t"),
        ("-G a,b", "use --for-each-cgroup"),
        ("-e cpu/event=1,name=x/,cpu/event=2,name=x/", "both called x"),
    ];
    for (flags, complaint) in refusals {
        machine.percache(&format!("{SERVE} {flags}")).exits(2).says(complaint);
    }
    let help = percache("serve --help").ok();
    help.says("127.0.0.1:9890").says("--for-each-cgroup").never_says("--repeat").fits_the_screen();
    let served = Served::on(&machine, "-e cycles,cycles");
    assert_eq!(served.scrape().values("raw").iter().map(|value| value.to_bits()).collect::<BTreeSet<_>>().len(), 8);
    machine.percache(&format!("serve -e cycles --listen {}", served.address)).exits(1).says("another port");
}

#[test]
fn too_low_a_limit_on_open_files_is_an_error_at_the_start() {
    let machine = Machine::zen();
    let run = machine.percache(&format!("{SERVE} -e cycles,instructions")).after_shell("ulimit -n 200");
    run.exits(1).says("--nofile=512");
}
