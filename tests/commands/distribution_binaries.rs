//! Names for stripped programs: MiniDebugInfo, debuginfod, and the advice where there are none.
//!
//! Every server here is the test's own. The harness keeps the user's `DEBUGINFOD_URLS` and cache from percache.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use object::Object;

use crate::c2c_findings::{HEAP, duel, program, table_duel};
use crate::support::samples::{PID, Program, Samples, load, store};
use crate::support::*;

const FIELD: &str = "table[3].stats.misses";

/// A stripped program, with its debug file in a folder where percache does not look.
struct Stripped {
    program: Program,
    unstripped: Vec<u8>,
    folder: PathBuf,
    id: String,
    recording: Recording,
}

/// Whether all these programs are installed. If not, says that the test is skipped.
fn has_tools(tools: &[&str]) -> bool {
    let missing = tools.iter().find(|tool| Command::new(tool).arg("--help").output().is_err());
    missing.inspect(|tool| skip(&format!("{tool} is not installed"))).is_none()
}

#[track_caller]
fn shell(folder: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).env_remove("DEBUGINFOD_URLS").output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

impl Stripped {
    fn new() -> Option<Self> {
        let program = has_tools(&["objcopy"]).then(|| program("-g"))??;
        let unstripped = fs::read(&program.path).unwrap();
        let folder = program.path.parent().unwrap().to_owned();
        shell(&folder, "mkdir served; objcopy --only-keep-debug program served/debug; objcopy --strip-all program");
        let id = hex::encode(object::File::parse(&*unstripped).unwrap().build_id().unwrap().unwrap());
        Some(Self { recording: table_duel(&program).file(), program, unstripped, folder, id })
    }

    fn with_client() -> Option<Self> {
        has_tools(&["debuginfod-find"]).then(Self::new)?
    }

    fn debug_file(&self) -> Vec<u8> {
        fs::read(self.folder.join("served/debug")).unwrap()
    }

    fn cached(&self) -> PathBuf {
        self.folder.join("cache").join(&self.id).join("debuginfo")
    }

    /// The cache lasts from one run to the next. No proxy stands between the client and the test's servers.
    fn percache(&self, line: &str, urls: &str) -> Run {
        let run = percache(line).with_file("perf.data", &self.recording.0).env("no_proxy", "*");
        run.env("DEBUGINFOD_URLS", urls).env("DEBUGINFOD_CACHE_PATH", self.folder.join("cache").display())
    }
}

#[derive(Clone)]
enum Answer {
    File(Vec<u8>),
    NotFound,
    Silence,
    /// A large file, a byte at a time.
    Trickle,
}

/// Starts a server on loopback that gives every request the same answer. Returns its URL and its count of requests.
fn server(answer: Answer) -> (String, Arc<AtomicUsize>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let result = (format!("http://{}", listener.local_addr().unwrap()), requests.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            requests.fetch_add(1, Ordering::SeqCst);
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).count();
            let head = |status, length: usize| format!("HTTP/1.0 {status} -\r\nContent-Length: {length}\r\n\r\n");
            let _ = match &answer {
                Answer::File(bytes) => client.write_all(&[head(200, bytes.len()).as_bytes(), bytes].concat()),
                Answer::NotFound => client.write_all(head(404, 0).as_bytes()),
                Answer::Silence => std::io::read_to_string(&client).map(drop),
                Answer::Trickle => {
                    [head(200, 1 << 20)].into_iter().chain(std::iter::repeat("x".into())).try_for_each(|part| {
                        std::thread::sleep(std::time::Duration::from_millis(20));
                        client.write_all(part.as_bytes())
                    })
                }
            };
        }
    });
    result
}

#[test]
fn mini_debug_info_names_the_functions_and_a_corrupt_one_is_reported() {
    let Some(stripped) = has_tools(&["xz"]).then(Stripped::new).flatten() else { return };
    stripped.percache("c2c report", "").ok().never_says("peek_hits");
    let add_section = "objcopy --remove-section .gnu_debugdata --add-section .gnu_debugdata=mini.xz program";
    shell(&stripped.folder, &format!("objcopy -S -K peek_hits -K miss served/debug mini; xz mini; {add_section}"));
    stripped.percache("c2c report", "").ok().says("peek_hits").says("has no debug information");
    shell(&stripped.folder, &format!("truncate -s 100 mini.xz; {add_section}"));
    stripped
        .percache("c2c report", "")
        .ok()
        .says("MiniDebugInfo (.gnu_debugdata) cannot be inflated")
        .says("program+0x");
}

/// elfutils' server listens on every address and, before version 0.193, has no option to change that. It therefore runs
/// with percache in a network namespace that has nothing but loopback.
#[test]
fn a_stripped_program_gets_its_names_from_the_real_debuginfod() {
    let Some(stripped) = has_tools(&["debuginfod", "unshare", "ip"]).then(Stripped::with_client).flatten() else {
        return;
    };
    // In its own PID namespace, the server also ends with the script, whatever becomes of that.
    let isolated = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "sh", "-ec"];
    if !Command::new("unshare").args(isolated).arg("ip link set lo up").output().unwrap().status.success() {
        return skip("this user may not make a network namespace, which keeps the server private");
    }
    let url = "http://127.0.0.1:8002";
    let run = stripped.percache("c2c report --debuginfod -o report", url).into_script(&stripped.folder);
    let script = format!(
        "ip link set lo up
        test -z \"$(ip -o link show up | grep -v ': lo:')\"
        debuginfod -F -c 1 -p 8002 -d :memory: served 2>log &
        for try in $(seq 600); do
            DEBUGINFOD_URLS={url} DEBUGINFOD_CACHE_PATH=$PWD/probe$try debuginfod-find debuginfo {} && break
            sleep 0.05
        done
        {run}",
        stripped.id
    );
    let mut unshare = Command::new("unshare");
    unshare.args(isolated).arg(script).current_dir(&stripped.folder).env_remove("DEBUGINFOD_URLS").env("no_proxy", "*");
    let output = unshare.output().unwrap();
    let report = fs::read_to_string(stripped.folder.join("report")).unwrap_or_default();
    assert!(report.contains(FIELD) && report.contains("program.c:4"), "{report}{output:?}");
    // The server is gone, and the cache serves without the flag.
    stripped.percache("c2c report", "").ok().says(FIELD);
}

#[test]
fn nothing_is_downloaded_without_the_flag_and_the_advice_has_the_build_id() {
    let Some(stripped) = Stripped::with_client() else { return };
    let (url, requests) = server(Answer::File(stripped.debug_file()));
    // This is how a client remembers that no server had the file.
    fs::create_dir_all(stripped.cached().parent().unwrap()).unwrap();
    fs::write(stripped.cached(), "").unwrap();
    let advice = format!("Its build ID is {}. With --debuginfod, percache asks", stripped.id);
    stripped.percache("c2c report", &url).ok().says(&advice).never_says("ELF").fits_the_screen();
    stripped.percache("mem report", &url).ok().says(&advice);
    assert_eq!(requests.load(Ordering::SeqCst), 0);

    let output = stripped.percache("mem report --debuginfod", &url).ok();
    output.says(&format!("Asking {url} for the debug file of program.")).says("peek_hits").never_says("build ID");
    stripped.percache("c2c report --debuginfod", &url).ok().says(FIELD);
    assert_eq!(requests.load(Ordering::SeqCst), 1);
}

#[test]
fn a_bad_server_costs_only_its_own_names_and_leaves_nothing_in_the_cache() {
    let Some(stripped) = Stripped::with_client() else { return };
    let other = Program::compile("int main(void) { return 1; }", "-g").unwrap();
    let bad = [Answer::File(fs::read(&other.path).unwrap()), Answer::File(b"<html>".to_vec()), Answer::NotFound];
    let bad = bad.map(|answer| server(answer).0).join(" ");
    let output = stripped.percache("c2c report --debuginfod", &bad).ok();
    output.says("sent a file that is another build").says("is not an ELF file").says("did not provide it");
    output.says("FALSE SHARING").never_says(FIELD).never_says("With --debuginfod");
    assert_eq!(fs::read_dir(stripped.folder.join("cache")).unwrap().count(), 0);

    let (good, _) = server(Answer::File(stripped.debug_file()));
    stripped.percache("c2c report --debuginfod", &format!("{bad} {good}")).ok().says(FIELD).never_says("note:");
}

#[test]
fn a_slow_server_is_given_up_and_not_asked_again() {
    let Some(stripped) = Stripped::with_client() else { return };
    // A missing program takes two requests: one for itself, and one for its debug file.
    fs::remove_file(&stripped.program.path).unwrap();
    for (answer, limit) in [(Answer::Silence, "DEBUGINFOD_TIMEOUT"), (Answer::Trickle, "DEBUGINFOD_MAXTIME")] {
        let output = stripped.percache("c2c report --debuginfod", &server(answer).0).env(limit, 1).ok();
        output.says(&format!("1 s (see {limit})")).says(&stripped.id).says("program+0x");
        assert_eq!(output.stderr.matches("Asking").count(), 1, "{output}");
    }
}

#[test]
fn a_program_that_is_not_on_this_machine_is_downloaded_too() {
    let Some(stripped) = Stripped::with_client() else { return };
    fs::remove_file(&stripped.program.path).unwrap();
    stripped
        .percache("c2c report", "")
        .ok()
        .says(&format!("--debuginfod can download it by its build ID, {}", stripped.id));
    stripped.percache("c2c report --debuginfod", &server(Answer::File(stripped.unstripped.clone())).0).ok().says(FIELD);
}

#[test]
fn a_recorder_stores_the_names_that_it_downloads() {
    let source = "char pages[300][4096]; void touch(int page) { pages[page][0]++; }
        int main(void) { for (int page = 0; page < 300; page++) touch(page); }";
    let can_run = kernel_allows("sample-timer") && has_tools(&["debuginfod-find", "objcopy"]);
    let Some(program) = can_run.then(|| Program::compile(source, "-g")).flatten() else { return };
    let (url, _) = server(Answer::File(fs::read(&program.path).unwrap()));
    shell(program.path.parent().unwrap(), "objcopy --strip-all program");
    let run = |command: &str| {
        let run = percache(&format!("{command} --debuginfod -e page-faults -d -c 1")).env("DEBUGINFOD_URLS", &url);
        run.env("no_proxy", "*").args(&[program.path.to_str().unwrap()]).ok()
    };
    run("mem").says("touch");
    run("mem record").recording().percache("mem report").ok().says("touch");
}

#[test]
fn the_flag_is_refused_at_once_where_it_cannot_work() {
    let run = |line: &str| percache(line).script("touch ran");
    let output = run("c2c --debuginfod").exits(2);
    assert!(output.says("DEBUGINFOD_URLS names no server").file("ran").is_none());
    let (url, _) = server(Answer::NotFound);
    let with_server = |line| run(line).env("DEBUGINFOD_URLS", &url);
    with_server("mem record --debuginfod").env("PATH", "/absent").exits(2).says("debuginfod-find is not on PATH");
    if has_tools(&["debuginfod-find"]) {
        with_server("c2c --debuginfod").env("DEBUGINFOD_MAXTIME", "soon").exits(2).says("whole number of seconds");
    }
    percache("compare --debuginfod true true").exits(2).says("is for c2c recordings");
}

#[test]
fn the_advice_names_the_package_that_a_binary_states() {
    let Some(stripped) = Stripped::new() else { return };
    let json = br#"{"type":"rpm","name":"redis","version":"7.2.4-1.fc40"}"#;
    let header = [4, json.len() as u32 + 2, 0xcafe_1a7e].map(u32::to_ne_bytes).concat();
    fs::write(stripped.folder.join("note"), [&header[..], b"FDO\0", json, b"\0\0"].concat()).unwrap();
    shell(&stripped.folder, "objcopy --add-section .note.package=note program");
    stripped.percache("c2c report", "").ok().says("run `sudo dnf debuginfo-install redis-7.2.4-1.fc40`");
}

#[test]
fn the_advice_names_the_package_that_dpkg_installed() {
    let path = "/usr/bin/sleep";
    let is_known = Command::new("dpkg-query").args(["-L", "coreutils"]).output().is_ok_and(|it| it.status.success());
    if !is_known || Path::new(path).is_symlink() {
        return skip("dpkg did not install GNU coreutils here");
    }
    let bytes = fs::read(path).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let (base, id) = (0x40_0000, elf.build_id().unwrap().unwrap());
    let samples =
        Samples::intel().exec(PID, "sleep").map(PID, base..base + 0x10_0000, 0, "r-xp", path).build_id(path, id);
    let ip = base + elf.entry();
    let samples = duel(samples.anonymous(PID, HEAP..HEAP + 0x1000), store(HEAP + 8).ip(ip), load(HEAP).ip(ip));
    samples.file().percache("c2c report").ok().says("`sudo apt install coreutils-dbgsym`").says(&hex::encode(id));
}
