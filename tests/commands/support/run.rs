//! Starts percache, each time in an empty folder of its own.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::machine::Machine;
use super::output::Output;
use super::programs::fake_pmu_library;

/// Only a run that hangs comes near this.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[must_use]
pub struct Run {
    words: Vec<String>,
    environment: Vec<(String, String)>,
    prelude: Option<String>,
    files: Vec<(String, Vec<u8>)>,
    is_linked: bool,
}

/// percache on the real machine. `line` is split at spaces.
pub fn percache(line: &str) -> Run {
    let words = line.split_whitespace().map(str::to_owned).collect();
    Run { words, environment: Vec::new(), prelude: None, files: Vec::new(), is_linked: false }
}

impl Machine {
    /// percache on this machine, with the fake PMU. `line` is split at spaces.
    pub fn percache(&self, line: &str) -> Run {
        // LD_PRELOAD cannot hold a path with a space in it.
        let (library, run) = (fake_pmu_library(), percache(line));
        run.env("SYSFS_PATH", self.sysfs())
            .env("PERF_CPUID", self.cpu_id())
            .env("LD_LIBRARY_PATH", library.parent().unwrap().display())
            .env("LD_PRELOAD", library.file_name().unwrap().display())
    }

    /// `stat record LINE`, which must succeed.
    #[track_caller]
    pub fn record(&self, line: &str) -> Output {
        self.percache(&format!("stat record {line}")).ok()
    }

    /// `stat --format json FLAGS -- true`, which must succeed.
    #[track_caller]
    pub fn stat(&self, flags: &str) -> Output {
        self.percache(&format!("stat --format json {flags} -- true")).ok()
    }
}

impl Run {
    pub fn args(mut self, words: &[&str]) -> Self {
        self.words.extend(words.iter().map(|word| word.to_string()));
        self
    }

    /// Makes a shell script the workload.
    pub fn script(self, script: &str) -> Self {
        self.args(&["--", "sh", "-c", script])
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.environment.push((name.to_owned(), value.to_string()));
        self
    }

    /// Runs this in the shell that then becomes percache: for limits, descriptors and input files.
    pub fn after_shell(self, script: &str) -> Self {
        Self { prelude: Some(script.to_owned()), ..self }
    }

    /// Puts a file in the run's folder.
    pub fn with_file(mut self, name: &str, bytes: &[u8]) -> Self {
        self.files.push((name.to_owned(), bytes.to_vec()));
        self
    }

    /// Starts it through a link that is named `perf`.
    pub fn under_the_name_perf(self) -> Self {
        Self { is_linked: true, ..self }
    }

    /// Sets `FAKE_PMU_{name}`; see `tests/programs/fake_pmu.rs`.
    pub fn pmu(self, name: &str, value: impl ToString) -> Self {
        self.env(&format!("FAKE_PMU_{name}"), value)
    }

    /// Has the fake PMU treat percache as an ordinary user's.
    pub fn unprivileged(self) -> Self {
        self.pmu("USER", 1)
    }

    /// Makes its files in `folder`, and gives a script that runs it there.
    pub fn into_script(self, folder: &Path) -> String {
        self.files.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
        let settings = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        let words = settings.chain([env!("CARGO_BIN_EXE_percache").to_owned()]).chain(self.words);
        let quoted: Vec<String> = words.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        let unset = "-u SYSFS_PATH -u PERF_CPUID -u NO_COLOR -u DEBUGINFOD_URLS XDG_DATA_HOME=\"$PWD/.data\"";
        format!("{}\necho $$ >.pid\nexec env {unset} {}\n", self.prelude.unwrap_or_default(), quoted.join(" "))
    }

    pub fn start(self) -> Running {
        let folder = tempfile::tempdir().unwrap();
        self.files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        let (built, link) = (env!("CARGO_BIN_EXE_percache"), folder.path().join("perf"));
        if self.is_linked {
            std::os::unix::fs::symlink(built, &link).unwrap();
        }
        let program = if self.is_linked { link.to_str().unwrap() } else { built };
        let mut command = Command::new(if self.prelude.is_some() { "sh" } else { program });
        if let Some(prelude) = &self.prelude {
            command.args(["-ec", &format!("{prelude}\nexec \"$@\""), "sh", program]);
        }
        let create = |name| File::create(folder.path().join(name)).unwrap();
        create(".opens");
        command.args(&self.words).current_dir(&folder).process_group(0);
        command.stdin(Stdio::null()).stdout(create(".stdout")).stderr(create(".stderr"));
        command.env_remove("SYSFS_PATH").env_remove("PERF_CPUID").env("XDG_DATA_HOME", folder.path().join(".data"));
        command.env_remove("DEBUGINFOD_URLS").env("DEBUGINFOD_CACHE_PATH", folder.path().join(".debuginfod"));
        command.env("FAKE_PMU_LOG", folder.path().join(".opens")).envs(self.environment);
        Running { child: Reaped(command.spawn().unwrap()), line: self.words.join(" "), folder }
    }

    pub fn run(self) -> Output {
        self.start().finish()
    }

    /// Runs it, and requires status 0.
    #[track_caller]
    pub fn ok(self) -> Output {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Output {
        let output = self.run();
        assert_eq!(output.status, status, "{output}");
        output
    }
}

#[track_caller]
pub fn wait_until(has_happened: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !has_happened() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Leaves no process behind when a test fails.
struct Reaped(Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Running {
    child: Reaped,
    line: String,
    folder: TempDir,
}

impl Running {
    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap()).into_owned()
    }

    fn wait<T>(&mut self, what: &str, mut poll: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(result) = poll(self) {
                return result;
            }
            assert!(Instant::now() < deadline, "`percache {}` never {what}:\n{}", self.line, self.read(".stderr"));
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Of a file in the run's folder, or 0.
    pub fn file_length(&self, name: &str) -> u64 {
        fs::metadata(self.folder.path().join(name)).map_or(0, |file| file.len())
    }

    /// Waits for this text on standard error.
    pub fn wait_for(&mut self, text: &str) {
        self.wait(&format!("printed {text}"), |running| running.read(".stderr").contains(text).then_some(()));
    }

    /// Waits for a whole line of standard error that starts so, and gives the rest of it.
    pub fn line_after(&mut self, start: &str) -> String {
        let rest = |line: &str| Some(line.strip_prefix(start)?.strip_suffix('\n')?.to_owned());
        self.wait(&format!("printed {start}"), |running| running.read(".stderr").split_inclusive('\n').find_map(rest))
    }

    /// Waits for this many whole lines on standard error.
    pub fn wait_for_lines(&mut self, count: usize) {
        self.wait("printed enough", |running| (running.read(".stderr").matches('\n').count() >= count).then_some(()));
    }

    /// As `kill -9` does.
    pub fn kill(mut self) -> Output {
        self.child.0.kill().unwrap();
        self.dies_of(9)
    }

    /// Requires that percache is ended by this signal.
    #[track_caller]
    pub fn dies_of(mut self, signal: i32) -> Output {
        let status = self.wait("ended", |running| running.child.0.try_wait().unwrap());
        assert_eq!(status.signal(), Some(signal), "{status}");
        let (stdout, stderr) = (self.read(".stdout"), self.read(".stderr"));
        Output { status: -1, stdout, stderr, line: self.line, folder: self.folder }
    }

    /// Takes a name such as `INT`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.0.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    /// Requires that percache neither panics nor dies of a signal.
    pub fn finish(mut self) -> Output {
        let status = self.wait("ended", |running| running.child.0.try_wait().unwrap());
        let (stdout, stderr) = (self.read(".stdout"), self.read(".stderr"));
        let output =
            Output { status: status.code().unwrap_or(-1), stdout, stderr, line: self.line, folder: self.folder };
        assert!(status.signal().is_none() && !output.stderr.contains("panicked at"), "{status}: {output}");
        output
    }
}
